-- A decision has one successor at most: a follow-up or an override. Where a journal holds two, the first is listed.
CREATE TABLE successors (
    previous_id TEXT PRIMARY KEY,
    id TEXT NOT NULL
) WITHOUT ROWID;
INSERT INTO successors SELECT previous_id, min(id) FROM decisions WHERE previous_id IS NOT NULL GROUP BY previous_id;

ALTER TABLE events ADD COLUMN result TEXT NOT NULL DEFAULT '';  -- of a call
ALTER TABLE events ADD COLUMN caller TEXT NOT NULL DEFAULT '';  -- who sent it, or last changed it
ALTER TABLE events ADD COLUMN recorded_at BIGINT NOT NULL DEFAULT 0;  -- and when, on the real clock

-- The chain covers an event through the pair of its salted digest and the digest of the row that it replaces, if any.
ALTER TABLE events ADD COLUMN salt BLOB;
ALTER TABLE events ADD COLUMN replaces BLOB;
ALTER TABLE events ADD COLUMN writer TEXT;
ALTER TABLE events ADD COLUMN commit_number BIGINT;

-- The pairs of events that have since changed. A pair with an empty digest records that an event was erased.
CREATE TABLE former_events (
    digest BLOB NOT NULL,
    replaces BLOB NOT NULL,
    writer TEXT NOT NULL,
    commit_number BIGINT NOT NULL
);

-- A subject with many events is listed here, so that readers can keep its events in memory and read only the changes.
CREATE TABLE busy_subjects (
    subject_id TEXT PRIMARY KEY,
    generation TEXT NOT NULL,  -- it changes when an event is deleted, and readers must then start again
    revision BIGINT NOT NULL,  -- it counts the commits that have added or changed events
    writer TEXT NOT NULL,  -- the last of those commits
    commit_number BIGINT NOT NULL
) WITHOUT ROWID;
ALTER TABLE events ADD COLUMN revision BIGINT;  -- null if its subject was not listed
CREATE INDEX events_by_revision ON events (subject_id, revision) WHERE revision IS NOT NULL;

-- The chain covers policy versions and runs through these digests, and also the request keys that schema 2 logged.
CREATE TABLE seals (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    digest BLOB NOT NULL,
    writer TEXT NOT NULL,
    commit_number BIGINT NOT NULL
);
