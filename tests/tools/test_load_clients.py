from pqmatrix_loadtest.driving import encrypted_events, run_flow
from pqmatrix_loadtest.homeserver import Account
from pqmatrix_loadtest.load.clients import Classical
from support.fake_server import FakeServer


def test_the_classical_client_reads_a_message_whose_key_comes_a_sync_later():
    server = FakeServer()
    clients = {
        user: Classical(Account(user, "D", ""), lambda: server.now) for user in ("@a:stock.test", "@b:stock.test")
    }
    sender, reader = clients

    def run(user, flow):
        return run_flow(flow, lambda request: server.handle((user, "D"), request))

    for user in clients:
        server.set_membership("!room", user, "join")
    for user, client in clients.items():
        run(user, client.receive(sync := server.sync((user, "D"), None), None, []))
        run(user, client.upkeep(sync))
    content = run(sender, clients[sender].encrypt("!room", {"body": "early"}))
    event_id = server.add_event("!room", sender, "m.room.encrypted", content)["event_id"]

    sync = server.sync((reader, "D"), sync["next_batch"])
    late = {"next_batch": "later", "to_device": sync.pop("to_device")}
    assert run(reader, clients[reader].receive(sync, "earlier", list(encrypted_events(sync)))) == {}
    assert run(reader, clients[reader].receive(late, sync["next_batch"], [])) == {event_id: {"body": "early"}}
