-- A decision has one successor at most: a follow-up or an override. Where a journal holds two, the first is listed.
CREATE TABLE successors (
    previous_id TEXT PRIMARY KEY,
    id TEXT NOT NULL
) WITHOUT ROWID;
INSERT INTO successors SELECT previous_id, min(id) FROM decisions WHERE previous_id IS NOT NULL GROUP BY previous_id;

-- Events are now found through event_keys. The chain covers an event through the pair of its salted digest and the
-- digest of the row that it replaces, if any.
CREATE TABLE chained_events (
    subject_id TEXT NOT NULL,  -- empty for an event that is only about an id, such as a card's being put on a list
    kind TEXT NOT NULL,
    time BIGINT NOT NULL,
    id TEXT NOT NULL,  -- the decision's, or a hash of the caller's event id
    account_id TEXT NOT NULL,  -- empty for all of the subject's accounts
    amount DOUBLE PRECISION NOT NULL,
    state TEXT NOT NULL,  -- reserved, cleared, confirmed or released. All but the last count
    result TEXT NOT NULL DEFAULT '',  -- of a call
    caller TEXT NOT NULL DEFAULT '',  -- who sent it, or last changed it
    recorded_at BIGINT NOT NULL DEFAULT 0,  -- and when, on the real clock
    details TEXT NOT NULL DEFAULT '',  -- JSON: its ids and named values
    salt BLOB,
    replaces BLOB,
    writer TEXT,
    commit_number BIGINT,
    PRIMARY KEY (id, kind)
) WITHOUT ROWID;
INSERT INTO chained_events (subject_id, kind, time, id, account_id, amount, state) SELECT * FROM events;
DROP TABLE events;
ALTER TABLE chained_events RENAME TO events;

-- Each event again, under its subject and under each of its ids, in the form in which history reads it.
CREATE TABLE event_keys (
    entity BIGINT NOT NULL,  -- a hash of the subject, or of an id and its name
    kind TEXT NOT NULL,
    time BIGINT NOT NULL,
    id TEXT NOT NULL,
    record BLOB NOT NULL,
    revision BIGINT,  -- null if the entity was not listed as busy
    PRIMARY KEY (entity, kind, time, id)
) WITHOUT ROWID;
CREATE INDEX event_keys_by_revision ON event_keys (entity, revision) WHERE revision IS NOT NULL;

-- The codes of the pseudonyms that schema 2 made, which hashed an id as it was spelt.
CREATE TABLE old_pseudonyms (
    code BIGINT PRIMARY KEY
);

-- A request id is hashed with its caller's name, so an outcome that names a request is looked up for each of these.
CREATE TABLE callers (
    caller TEXT PRIMARY KEY
);
INSERT INTO callers SELECT DISTINCT caller FROM decisions;

-- The pairs of events that have since changed. A pair with an empty digest records that an event was erased.
CREATE TABLE former_events (
    digest BLOB NOT NULL,
    replaces BLOB NOT NULL,
    writer TEXT NOT NULL,
    commit_number BIGINT NOT NULL
);

-- An entity with many events is listed here, so that readers can keep its events in memory and read only the changes.
CREATE TABLE busy_entities (
    entity BIGINT PRIMARY KEY,
    generation TEXT NOT NULL,  -- it changes when an event is deleted, and readers must then start again
    revision BIGINT NOT NULL,  -- it counts the commits that have added or changed events
    writer TEXT NOT NULL,  -- the last of those commits
    commit_number BIGINT NOT NULL
) WITHOUT ROWID;

-- The chain covers policy versions and runs through these digests, and also the request keys that schema 2 logged.
CREATE TABLE seals (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    digest BLOB NOT NULL,
    writer TEXT NOT NULL,
    commit_number BIGINT NOT NULL
);
