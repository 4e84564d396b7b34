"""The fast reader and writer, against the protobuf library."""

import math
import random
from contextlib import closing

import msgspec
import pytest

import decision
from decision.authoring.templates import shipped
from decision.demo.books import BOOKS
from decision.errors import InputError
from decision.journal.journal import Journal
from decision.pipeline.decider import Decider
from decision.pipeline.decision import Decision
from decision.pipeline.requests import Request
from decision.server.formats import fast_protobuf, protobuf
from decision.v1 import decision_pb2 as pb

pytestmark = pytest.mark.slow
TEXTS = ["", "a", "Zoë", "\0", "債務", "x" * 127, "y" * 128, "z" * 20_000]
NUMBERS = [0.0, -0.0, 1.0, -2.5, 1e308, 5e-324, math.inf, math.nan]


def random_request(rng, is_usual):
    values = [*TEXTS[:-1], *NUMBERS, True, False, None, [], ["America/Chicago", ""], ["z"] * 100]
    seconds = [0, 1, 1_800_000_000]
    if not is_usual:
        values += [{}, {"a": 1}, [1, None], [["a"]], ["z"] * 101]
        seconds += [-1, 2**40]
    fields = {name: rng.choice(TEXTS) for name in ("request_id", "policy", "subject_id", "account_id")}
    fields["previous_decision_id"] = rng.choice(TEXTS[:-1])
    fields["dry_run"] = rng.random() < 0.5
    fields["as_of"] = {"seconds": rng.choice(seconds), "nanos": rng.choice([0, 999, 123_456_789])}
    for name in ("inputs", "observed"):
        fields[name] = {rng.choice(TEXTS[:-1]): rng.choice(values) for _ in range(rng.randrange(6))}
    return pb.DecideRequest(**{name: value for name, value in fields.items() if rng.random() < 0.6})


def damaged(rng, body):
    body = bytearray(body)
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(0, len(body))
        byte = rng.choice([rng.randrange(256), rng.randrange(12), 0x0A, 0x12, 0x80, 0xFF])
        match rng.randrange(5):
            case 0:
                del body[at:]
            case 1:
                body.insert(at, byte)
            case 2:
                body += body[at:]
            case _:
                body[at : at + 1] = [byte]
    return bytes(body)


def outcome(read, body):
    """As text, where NaN equals itself and 1.0 is not True."""
    try:
        return repr(msgspec.to_builtins(read(body), order="sorted")).encode()
    except InputError as error:
        return str(error)


def test_usual_requests_are_read_alike_and_without_the_library(monkeypatch):
    rng = random.Random(0)
    messages = [random_request(rng, is_usual=True) for _ in range(1000)]
    bodies = [each.SerializeToString() for each in messages]
    batch = pb.DecideBatchRequest(requests=messages).SerializeToString()
    expected = [outcome(protobuf.read_decide, body) for body in bodies]
    expected_batch = outcome(protobuf.read_decide_batch, batch)
    monkeypatch.setattr(fast_protobuf, "protobuf", None)
    assert [outcome(fast_protobuf.read_decide, body) for body in bodies] == expected
    assert outcome(fast_protobuf.read_decide_batch, batch) == expected_batch


@pytest.mark.parametrize("seed", range(3))
def test_any_bytes_are_read_or_refused_as_the_library_does(seed):
    rng = random.Random(seed)
    kinds = set()
    for _ in range(1500):
        first = random_request(rng, is_usual=rng.random() < 0.7)
        second = random_request(rng, is_usual=True)
        single = first.SerializeToString()
        batch = pb.DecideBatchRequest(requests=[first, second]).SerializeToString()
        merged = single + second.SerializeToString()
        for body in (single, merged, rng.randbytes(rng.randrange(6)), *(damaged(rng, single) for _ in range(8))):
            expected = outcome(protobuf.read_decide, body)
            assert outcome(fast_protobuf.read_decide, body) == expected, body
            kinds.add(type(expected))
        for body in (batch, damaged(rng, batch), damaged(rng, batch)):
            assert outcome(fast_protobuf.read_decide_batch, body) == outcome(protobuf.read_decide_batch, body), body
    assert kinds == {bytes, str}


@pytest.mark.parametrize("count", [0, 10_000, 10_001])
def test_the_smallest_items_fit_up_to_the_limits(count):
    batch = pb.DecideBatchRequest(requests=[{}] * count).SerializeToString()
    assert outcome(fast_protobuf.read_decide_batch, batch) == outcome(protobuf.read_decide_batch, batch)
    single = pb.DecideRequest(inputs={str(number): [""] * 9 for number in range(count)}).SerializeToString()
    assert len(fast_protobuf.read_decide(single).inputs) == count


@pytest.mark.parametrize("name", BOOKS)
def test_replies_are_those_that_the_library_writes(name, tmp_path):
    rng = random.Random(0)
    requests = [
        Request(name, each["inputs"], subject_id=f"s{number % 100}", dry_run=number % 7 == 0)
        for number, each in enumerate(BOOKS[name].requests(300, 0))
    ]
    with closing(Journal(str(tmp_path / "j.db"))) as journal:
        answers = Decider([decision.load(shipped(name))], journal).decide([*requests, Request("unknown", {})])
    for made in [each for each in answers if isinstance(each, Decision)]:
        numbers = list(made.numbers)
        for option in made.layout.options:
            for slot in (option.value, *option.scores.values()):
                if rng.random() < 0.2:
                    numbers[slot] = rng.choice(NUMBERS)
        answers.append(Decision(made.layout, numbers, made.new_words, None, made.entry))
    assert len(answers) > 500
    written = pb.DecideBatchResponse.FromString(fast_protobuf.write_decide_batch(answers)).results
    for answer, result in zip(answers, written, strict=True):
        expected = pb.DecideResult.FromString(protobuf.write_decide_result(answer))
        assert result.SerializeToString(deterministic=True) == expected.SerializeToString(deterministic=True)
