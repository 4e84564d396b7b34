"""The policy versions in the journal: their files, and the layouts of their outputs. Each is stored under its hash."""

import hashlib
import json

import msgspec

from decision.engine.compile.layout import Layout
from decision.journal import seals
from decision.journal.records import AddCommit
from decision.journal.store import Store, insert_if_new
from decision.policy.text.bundle import Bundle
from decision.times import now


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def key_of_layout(content: str) -> str:
    """The key under which the layout with this JSON text is stored."""
    return text_digest(content)[:16]


def add_version(store: Store, add_commit: AddCommit, version: str, policy: str, bundle: Bundle) -> None:
    """Stores a version and those of its files that are new. It must run within a transaction."""
    digests = {name: text_digest(text) for name, text in bundle.files.items()}
    manifest = json.dumps({"files": digests, "parameters": dict(bundle.parameters)})
    # Every writer inserts the files in the same order, so that no two of them deadlock.
    for digest, name in sorted(zip(digests.values(), digests, strict=True)):
        insert_if_new(store, "files", digest, bundle.files[name])
    time = now()
    row = (version, policy, time, manifest)
    insert_if_new(store, "versions", *row)
    if store.execute("SELECT time FROM versions WHERE version = ?", [version]) == [(time,)]:  # it is new
        seals.add(store, add_commit, [seals.Seal.of(seals.VERSION, row)])


def read_bundle(store: Store, version: str) -> Bundle:
    [(policy, text)] = store.execute("SELECT policy, manifest FROM versions WHERE version = ?", [version])
    manifest = json.loads(text)
    contents = dict(store.select("SELECT digest, content FROM files WHERE digest", manifest["files"].values()))
    files = {name: contents[digest] for name, digest in manifest["files"].items()}
    return Bundle(f"{policy}@{version}", files, parameters=manifest["parameters"])


def list_versions(store: Store) -> list[tuple[str, str]]:
    return store.execute("SELECT policy, version FROM versions ORDER BY time")


def add_layout(store: Store, layout: Layout) -> str:
    """Stores the layout if it is new, and returns its key."""
    content = msgspec.json.encode(layout).decode()
    key = key_of_layout(content)
    insert_if_new(store, "layouts", key, layout.version, content)
    return key


def read_layout(store: Store, key: str) -> Layout:
    [(content,)] = store.execute("SELECT content FROM layouts WHERE layout = ?", [key])
    return msgspec.json.decode(content, type=Layout)


def layout_keys(store: Store) -> list[str]:
    return [key for (key,) in store.execute("SELECT layout FROM layouts")]
