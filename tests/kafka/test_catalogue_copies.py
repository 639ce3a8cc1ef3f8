"""A process starts from a saved copy of the catalogue, and ends up where all the puts would have led it."""

from contextlib import closing

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from outside import action

from engine import Client, audit
from engine.core.catalogue import Catalogue
from engine.core.messages import codec
from engine.kafka import pages
from engine.kafka.reader import read_all
from engine.kafka.view import View
from engine.kafka.writer import Records

NOW = 1_800_000_000_000
NAMES, PRODUCTS = st.sampled_from(["a", "b", "é", 7]), st.sampled_from(["gold", "a", 8])
RULE = {
    "any": [{"attribute": "age", "op": ">=", "value": 18}, {"attribute": "x", "op": "IN", "value": [1.5, 2]}]
}
SHARED = {
    "status": st.sampled_from(["active", "Paused", "retired"]),
    "eligibility": st.just([RULE]),
    "budget": st.just({"max": 5, "period": "1d"}),
    "suppress": st.just({"after_ignored": {"count": 2, "within": "1d", "pause": "2d"}}),
}
FIELDS = SHARED | {
    "response_window": st.sampled_from(["1m", "2h"]),
    "product_id": PRODUCTS,
    "starts_at": st.just("2027-03-01T00:00:00Z"),
    "prior": st.just({"positives": 1, "negatives": 2.5}),
    "metadata": st.sampled_from([{"n": 10**30}, [None, 1.0], "text"]),
}
PLACE = {"channel": st.sampled_from(["web", 1]), "direction": st.sampled_from(["inbound", "outbound"])}
PUTS = st.lists(
    st.fixed_dictionaries({"action_id": NAMES, **PLACE}, optional=FIELDS)
    | st.fixed_dictionaries({"action_id": NAMES, "set": st.fixed_dictionaries({}, optional=FIELDS)})
    | st.fixed_dictionaries({"product_id": PRODUCTS}, optional=SHARED),
    max_size=15,
)


def put(catalogue, puts, first_ms):
    return catalogue.put(codec.encode_items("actions", puts), range(first_ms, first_ms + len(puts)))


def described(catalogue):
    slots = np.arange(len(catalogue.actions)).repeat(40)
    windows_ms = catalogue.windows_ms(slots, NOW + np.arange(len(slots)) % 40)
    sold = {name: sorted(own) for name, own in catalogue.sold.items() if own}
    plain = (
        catalogue.actions,
        catalogue.products,
        catalogue.channels,
        catalogue.outbound_channels,
        catalogue.puts,
    )
    return plain, sold, windows_ms.tolist(), [column.tolist() for column in catalogue.columns]


@given(PUTS, PUTS)
def test_a_copy_takes_later_puts_as_the_original_does(earlier, later):
    original, copy = Catalogue(), Catalogue()
    put(original, earlier, NOW)
    copy.load_puts(original.dump_puts())
    assert put(copy, later, NOW + 20) == put(original, later, NOW + 20)
    assert described(copy) == described(original)


def test_an_id_that_only_format_1_took_is_kept():
    original, copy = Catalogue(), Catalogue()
    original.format_1 = True
    assert not put(original, [action(10**300)], NOW)
    copy.load_puts(original.dump_puts())
    assert copy.actions == original.actions


def test_a_worker_saves_a_copy_from_which_workers_and_clients_start(live_engine):
    cluster = live_engine.cluster

    def saved():
        return {pages.position_of(page.key()) for page in read_all(cluster, "catalogue")}

    for end, value in ((2_001, 1), (4_002, 2)):
        live_engine.writer.send(Records("actions", [b"not a put"]))
        live_engine.put_actions(action(n % 100, value=value * n) for n in range(2_000))
        live_engine.wait_for(lambda end=end: len(found := saved()) == 1 and max(found) > end - 3)
    live_engine.pause(5)
    cut_short = list(pages.pages_of(4_003, np.random.default_rng(0).bytes(600_000)).items())[:1]
    live_engine.writer.send(Records("catalogue", [cut_short[0][1]], [cut_short[0][0]]))

    with closing(View(cluster)) as view, closing(View(cluster, history=[])) as from_the_start:
        assert view.copied_end >= 4_000 and from_the_start.copied_end == 0
        assert described(view.catch_up()) == described(from_the_start.catch_up())
    live_engine.worker.kill()
    live_engine.worker.start()
    with Client(cluster.address, prefix=cluster.prefix) as client:
        asked = {"request_id": "r", "customer_id": "c", "channel": "web", "candidates": [5, 6], "limit": 2}
        [decision] = client.decide([asked])
    assert ([offer.action_id for offer in decision.actions], decision.catalogue_version) == (["6"], 4_001)
    assert {letter.offset for letter in live_engine.dead_letters()} == {0, 2_001}
    assert len(audit.history(cluster, "6")) == 40
