# A workload for `pqmatrix-loadtest run --workload FILE`. A setting that is left out keeps the value shown here.

# From Rosenfeld et al. 2018, "A study of WhatsApp usage patterns and prediction models without message content".
sent_per_user_day: 38
received_per_user_day: 107
words_per_message: 6
one_to_one_room_share: 0.715
max_rooms_per_user: 100

# Assumptions. Replace them with what you know of your own users.
community_size: 12              # people who share rooms only with each other; the largest room holds them all
rooms_per_user: 6               # the mean number of rooms in use
group_size_exponent: 1.2        # of the Pareto distribution of group sizes; a lower one makes more big rooms
room_activity_spread: 1.0       # sigma of the log-normal weights by which people choose a room; 0 is even
devices_per_user: 1.6           # the mean of a geometric distribution
silent_device_share: 0.5        # of the devices after a user's first, those that only read
offline_share: 0.2              # of the time, for each device
offline_spell_days: 1.5         # the mean
joins_and_leaves_per_user_week: 0.5
kem: ML-KEM-1024

# The method.
seed: 1
warm_up_days: 7                 # counted as onboarding
steady_weeks: 1
ticks_per_day: 2                # in each, every online device syncs and then sends
sampled_share: 0.04             # every message is encrypted, and this share is sent; 1 sends all
timed_share: 0.3                # of the sent messages, those for which a reader syncs at once
