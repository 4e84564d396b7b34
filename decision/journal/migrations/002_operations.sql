-- A batch's run. One that has not finished is resumed when the same file is decided again.
CREATE TABLE runs (
    run TEXT PRIMARY KEY,
    policy TEXT NOT NULL,
    source TEXT NOT NULL,  -- SHA-256 of the file and of how it is read
    time BIGINT NOT NULL,
    finished BIGINT
);

-- When a server last showed that it can commit. While that is recent, batches commit in small blocks.
CREATE TABLE pulse (
    id BIGINT PRIMARY KEY,
    time BIGINT NOT NULL
);

-- PostgreSQL's writers lock these rows, each of which stands for the names that hash to it.
CREATE TABLE locks (
    id BIGINT PRIMARY KEY
);

CREATE INDEX decisions_by_option ON decisions (layout, option, id);
CREATE INDEX decisions_by_subject ON decisions (subject_id) WHERE subject_id IS NOT NULL;

-- The decision that this one follows up or overrides, and the act that erased this one's personal data.
ALTER TABLE decisions ADD COLUMN previous_id TEXT;
ALTER TABLE decisions ADD COLUMN erased_by TEXT;
CREATE INDEX decisions_by_previous ON decisions (previous_id) WHERE previous_id IS NOT NULL;

-- The chain covers an outcome through its digest. Erasure blanks the rest, but for its key.
ALTER TABLE outcomes ADD COLUMN salt BLOB;
ALTER TABLE outcomes ADD COLUMN digest BLOB;
ALTER TABLE outcomes ADD COLUMN writer TEXT;
ALTER TABLE outcomes ADD COLUMN commit_number BIGINT;

-- What was done to the service or the journal: activations, holds, erasures. Each is a commit of its own.
CREATE TABLE acts (
    id TEXT PRIMARY KEY,
    time BIGINT NOT NULL,
    kind TEXT NOT NULL,
    who TEXT NOT NULL,
    detail TEXT NOT NULL,  -- JSON
    writer TEXT NOT NULL,
    commit_number BIGINT NOT NULL
);
