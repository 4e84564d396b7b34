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

CREATE INDEX decisions_by_subject ON decisions (subject_id) WHERE subject_id IS NOT NULL;
