"""The methods that `Engine` and `Client` share."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from datetime import datetime
from typing import Any, Self

from msgspec.structs import replace

from engine.core.arrays import Rows
from engine.core.catalogue import Catalogue
from engine.core.catalogue.changes import Put
from engine.core.catalogue.drafts import Draft, later_ms
from engine.core.catalogue.settings import Settings
from engine.core.counting.daily import Daily
from engine.core.counting.events import Events
from engine.core.counting.intake import Kind, read_events
from engine.core.evaluation.gains import Gain
from engine.core.evaluation.lift import Lift
from engine.core.evaluation.report import ReportRow, dimensions, report
from engine.core.learning.personal.report import ChannelPredictors
from engine.core.messages import (
    ActionChange,
    Belief,
    CheckedAction,
    CheckedProduct,
    CheckedRequest,
    Decision,
    Id,
    Impression,
    Product,
    ProductChange,
    ReachCap,
    Request,
    Response,
    Suppression,
    codec,
)
from engine.core.messages.refusals import BadItem
from engine.core.messages.requests import checked_requests
from engine.core.outbound.budgets import BudgetUse, budget_uses
from engine.core.suppression.opt_outs import read_opt_outs

Fields = Mapping[str, Any]


class Interface(ABC):
    """Methods take lists of mappings or typed messages. A bad item raises `ValueError` and records nothing."""

    _lock: threading.RLock
    """Held for the whole of a call, since the catalogue that it checks against must not change under it."""

    def put_actions(self, actions: Iterable[Put | Fields]) -> None:
        """Add actions or replace their definitions. They are in force when this returns."""
        self._check_and_put("actions", actions)

    def put_products(self, products: Iterable[Product | ProductChange | Fields]) -> None:
        """Add or replace the rules that each product's actions share. They are in force when this returns."""
        self._check_and_put("products", products)

    def set_product(self, product_id: Id, fields: Fields) -> None:
        """Like `set_action`. A `status` among the fields pauses, resumes or retires all of the product's actions."""
        self._change([product_id], fields, products=True)

    def products(self) -> dict[str, CheckedProduct]:
        with self._lock:
            return deepcopy(self.catalogue().products)

    def suppress(self, suppressions: Iterable[Suppression | Fields]) -> None:
        """Record opt-outs, or lift them. They are in force when this returns."""
        values = codec.encode_items("suppressions", suppressions)
        with self._lock:
            spells, refusals = read_opt_outs(values, [self._now_ms()] * len(values))
            if refusals:
                raise BadItem("suppressions", refusals)
            self._suppress(values, spells)

    def set_action(self, action_id: Id, fields: Fields) -> None:
        """Change some fields, such as `{"value": 5, "budget.max": 100}`, and keep the rest. `None` removes one."""
        self._change([action_id], fields)

    def pause(self, *action_ids: Id) -> None:
        """Stop offering these actions or products. Their counts are kept, and outstanding responses still count."""
        self._change(action_ids, {"status": "paused"}, revive=False)

    def resume(self, *action_ids: Id) -> None:
        """Offer paused or retired actions or products again, from where they were."""
        self._change(action_ids, {"status": "active"})

    def retire(self, *action_ids: Id) -> None:
        """Pause these actions or products, and leave them out of lists."""
        self._change(action_ids, {"status": "retired"})

    def actions(self, *, include_retired: bool = False) -> dict[str, CheckedAction]:
        with self._lock:
            listed = self.catalogue().listed(include_retired)
        # A caller may edit what it gets, and these two fields are the only ones that allow it.
        return {
            name: deepcopy(a) if a.eligibility or a.metadata is not None else a for name, a in listed.items()
        }

    def settings(self) -> Settings:
        return self.catalogue().settings

    def decide(self, requests: Iterable[Request | Fields]) -> list[Decision]:
        """One decision for each request, in the same order. Outbound decisions are commitments."""
        values = codec.encode_items("requests", requests)
        with self._lock:
            now_ms = self._now_ms()
            return self._decide(values, checked_requests(values, now_ms), now_ms)

    def dry_run(
        self,
        requests: Iterable[Request | Fields],
        actions: Iterable[Put | Fields] = (),
        at: datetime | int | None = None,
    ) -> list[Decision]:
        """What `decide` would answer after putting these actions or products, `at` a later time. Nothing is changed."""
        values, puts = codec.encode_items("requests", requests), codec.encode_items("actions", actions)
        with self._lock:
            now_ms = self._now_ms()
            return self._dry_run(values, Draft(puts, later_ms(at, now_ms)), now_ms)

    def record_impressions(self, impressions: Iterable[Impression | Fields]) -> None:
        self._check_and_record("impressions", impressions)

    def record_responses(self, responses: Iterable[Response | Fields]) -> None:
        self._check_and_record("responses", responses)

    @abstractmethod
    def configure(self, **changes: object) -> Settings:
        """Change shared settings, and return them all."""

    @abstractmethod
    def sync(self, timeout: float | None = None) -> None:
        """Return once everything recorded so far shows in the beliefs, the reach caps and suppression.

        It also waits for a new personal model, if the examples have grown by a tenth since the last.
        """

    @abstractmethod
    def beliefs(self) -> dict[str, Belief]:
        """Every action's belief, retired ones included."""

    @abstractmethod
    def reach_caps(self) -> dict[str, ReachCap]: ...

    @abstractmethod
    def lift(self) -> dict[str, Lift]:
        """Model against control, by channel."""

    @abstractmethod
    def gains(self) -> dict[str, Gain]:
        """What the model earns over `holdout`, `baseline` and `control`, in money."""

    def report(self, by: str | Iterable[str] = ("day", "action")) -> list[ReportRow]:
        """Impressions, positives and value, by any of `day`, `action`, `product`, `channel` and `group`."""
        columns, daily = dimensions(by), self._daily()
        with self._lock:
            return report(daily, self.catalogue(), columns)

    @abstractmethod
    def predictors(self) -> dict[str, ChannelPredictors]:
        """What each channel's personal model has found: which attributes matter, and who likes each action."""

    def budgets(self) -> dict[str, BudgetUse]:
        """How much each action or product with a budget has used of it."""
        with self._lock:
            catalogue, now_ms = self.catalogue(), self._now_ms()
            return budget_uses(catalogue, self._uses(list(catalogue.slots)), now_ms)

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _check_and_put(self, kind: str, puts: Iterable[object]) -> None:
        values = codec.encode_items(kind, puts)
        with self._lock:
            now_ms = self._now_ms()
            if refusals := self.catalogue().check(values, [now_ms] * len(values)).refusals:
                raise BadItem(kind, refusals)
            self._put(values, now_ms)

    def _change(
        self, names: Sequence[Id], fields: Fields, *, products: bool = False, revive: bool = True
    ) -> None:
        """An id is an action's if there is such an action. What someone else retires from now on stays retired."""
        changes: list[Any] = []
        with self._lock:
            catalogue = self.catalogue()
            for name in names:
                is_product = products or (
                    str(name) not in catalogue.slots and catalogue.has_product(str(name))
                )
                change = (ProductChange if is_product else ActionChange)(name, dict(fields))
                retired = (
                    "status" in fields and (old := catalogue.current(change)) and old.status == "retired"
                )
                if revive or not retired:
                    changes.append(replace(change, revive=retired or None))
        (self.put_products if products else self.put_actions)(changes)

    def _check_and_record(self, kind: Kind, events: Iterable[object]) -> None:
        values = codec.encode_items(kind, events)
        with self._lock:
            now_ms = self._now_ms()
            read = read_events(kind, values, now_ms, self.catalogue())
            if read.refusals:
                raise BadItem(kind, read.refusals)
            self._record(kind, values, read.events, now_ms)

    @abstractmethod
    def _now_ms(self) -> int: ...

    @abstractmethod
    def catalogue(self) -> Catalogue:
        """The catalogue, with every acknowledged put in it."""

    @abstractmethod
    def _daily(self) -> Daily: ...

    @abstractmethod
    def _uses(self, action_ids: list[str]) -> Mapping[str, bytes | None]: ...

    @abstractmethod
    def _put(self, values: list[bytes], now_ms: int) -> None: ...

    @abstractmethod
    def _suppress(self, values: list[bytes], spells: Rows) -> None: ...

    @abstractmethod
    def _decide(self, values: list[bytes], requests: list[CheckedRequest], now_ms: int) -> list[Decision]: ...

    @abstractmethod
    def _dry_run(self, values: list[bytes], draft: Draft, now_ms: int) -> list[Decision]: ...

    @abstractmethod
    def _record(self, kind: Kind, values: list[bytes], events: Events, now_ms: int) -> None: ...
