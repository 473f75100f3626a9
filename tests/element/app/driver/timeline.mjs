/** What a timeline shows, oldest first. This runs in the page, on the element that holds the timeline. */
export function readTimeline(panel) {
    // A reply holds a copy of the message that it answers, which is not a line of its own.
    const unquoted = (parent, selector) =>
        [...parent.querySelectorAll(selector)].filter((found) => !found.closest(".mx_ReplyChain"));
    const textOf = (element) => element?.innerText.trim() ?? "";
    const tooltipOf = (element) => document.getElementById(element.getAttribute("aria-labelledby"))?.textContent;
    const room = window.mxMatrixClientPeg.get().getRoom(window.matrixChat.state.currentRoomId);

    return unquoted(panel, ".mx_EventTile[data-event-id]").map((tile) => {
        const [body] = unquoted(tile, ".mx_EventTile_body, .mx_MFileBody, .mx_DecryptionFailureBody, .mx_TextualEvent");
        const [shield] = unquoted(tile, ".mx_EventTile_e2eIcon");
        const id = tile.dataset.eventId;
        const event = room?.getPendingEvent(id) ?? room?.findEventById(id);
        const { top, bottom } = tile.getBoundingClientRect();
        return {
            id,
            sender: event?.getSender() ?? "",
            text: textOf(body),
            quote: textOf(tile.querySelector(".mx_ReplyChain .mx_EventTile_body")),
            is_edited: unquoted(tile, ".mx_EventTile_edited").length > 0,
            is_unreadable: unquoted(tile, ".mx_DecryptionFailureBody").length > 0,
            is_in_view: bottom > 0 && top < innerHeight,
            has_failed: event?.status === "not_sent",
            reactions: [...tile.querySelectorAll(".mx_ReactionsRowButton_content")].map(textOf),
            shield: shield ? tooltipOf(shield) || "a shield" : "",
        };
    });
}
