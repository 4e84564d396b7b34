"""A policy with its circuits, as the decide path uses it."""

import pickle
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from decision.circuit.kernel import Reals
from decision.engine.explain.reasons import Reasoner
from decision.engine.history.needs import Needs
from decision.engine.history.warm_up import load_kernels
from decision.engine.run.engine import Engine
from decision.engine.run.plan import Planner
from decision.engine.run.timing import Timer
from decision.ids import id_of
from decision.policy.checker import check_policy
from decision.policy.history.kinds import CONTACT_EVENTS, GeneratedEvent
from decision.policy.text.bundle import Bundle
from decision.policy.text.schema import RemoteSpec


class CompiledPolicy:
    """It is safe to share between threads."""

    def __init__(self, bundle: Bundle, version: str | None = None) -> None:
        """`version` is for a bundle that decides as that version does, and differs only in its limits."""
        self.definition = check_policy(bundle)
        if version is not None:
            self.definition = replace(self.definition, version=version)
        self.name = self.definition.spec.policy
        self.version = self.definition.version
        self.engine = Engine(self.definition, _call_remote)
        self.encoder = self.engine.encoder
        self.reasoner = lru_cache(64)(partial(Reasoner, self.engine))
        self.planner = lru_cache(64)(partial(Planner, self.engine))
        self.timer = lru_cache(64)(partial(Timer, self.engine))
        self.needs = Needs(self.definition.history)
        self.events_added = lru_cache(None)(self._events_added)
        options = (option for choice in self.definition.choices for option in choice.options)
        self.adds_events = bool(self.definition.generated_events) or any(option.channel for option in options)
        self.uses_events = self.adds_events or bool(self.definition.history)
        self.variant_bundles: dict[str, Bundle] = {}  # of an experiment's challengers and shadows, once they are read
        self.needs_subject = ""  # the error for a request without one, if it does
        if self.definition.history:
            self.needs_subject = f"subject_id is required, as '{self.name}' reads the subject's history"
        elif self.definition.spec.experiment:
            self.needs_subject = f"subject_id is required, as '{self.name}' runs an experiment"

    @property
    def simulated(self) -> bool:
        """Whether any of its models was fitted to simulated data."""
        return any(score.model and score.model.card.simulated for score in self.definition.scores.values())

    def ids_in(self, inputs: Mapping[str, Any]) -> dict[str, str]:
        """The ids among a request's inputs, which must be valid, without those that are missing."""
        return {name: text for name in self.definition.ids if (text := id_of(inputs.get(name), name))}

    def _events_added(
        self, stage: str, option: str, channel: str | None, is_follow_up: bool
    ) -> tuple[GeneratedEvent, ...]:
        """A contact's reservation, and the events that the policy says such a decision adds."""
        declared = tuple(
            event
            for event in self.definition.generated_events
            if ((stage, option) in event.options if event.options else not is_follow_up)
        )
        return (CONTACT_EVENTS[channel], *declared) if channel else declared

    def warm_up(self) -> None:
        """Compiles now what the first adverse decision or review would otherwise wait for."""
        if self.definition.history or self.definition.spec.experiment:
            load_kernels()
        for stage in self.engine.usual_stages:
            self.reasoner(stage)
            self.timer(stage)
            self.planner(stage).warm_up()
        for score in self.definition.scores.values():
            if self.definition.spec.ranked_reasons and score.attribution:
                score.attribution(np.zeros((1, len(score.features))))

    def __reduce__(self) -> tuple[Any, ...]:
        """It travels to other processes and machines as text, and needs none of its files there."""
        return _unpickled, (type(self), pickle.dumps((self.definition.bundle, self.variant_bundles)))

    def __repr__(self) -> str:
        return f"<Policy {self.name!r} version {self.version}>"


@lru_cache(8)
def _unpickled(kind: type[CompiledPolicy], bundles: bytes) -> CompiledPolicy:
    own, variants = pickle.loads(bundles)
    policy = kind(own)
    policy.variant_bundles = variants
    return policy


def _call_remote(spec: RemoteSpec, features: Reals) -> Reals:
    from decision.pipeline.remote import call_remote  # most policies need no gRPC

    return call_remote(spec, features)
