-- Times are microseconds since 1970, UTC.

CREATE TABLE files (
    digest TEXT PRIMARY KEY,
    content TEXT NOT NULL
);

CREATE TABLE versions (
    version TEXT PRIMARY KEY,
    policy TEXT NOT NULL,
    time BIGINT NOT NULL,
    manifest TEXT NOT NULL  -- JSON: each file's digest by its name, and parameter overrides
);

CREATE TABLE layouts (
    layout TEXT PRIMARY KEY,
    version TEXT NOT NULL,
    content TEXT NOT NULL  -- JSON: where each input and result stands in a payload
);

-- Each writer chains its own commits, so writers never wait for one another's hashes.
CREATE TABLE commits (
    writer TEXT NOT NULL,
    number BIGINT NOT NULL,
    records BIGINT NOT NULL,
    chain BLOB NOT NULL,  -- SHA-256 of the chain so far and this commit's envelopes
    PRIMARY KEY (writer, number)
);

CREATE TABLE decisions (
    -- The envelope never changes.
    id TEXT NOT NULL UNIQUE,
    time BIGINT NOT NULL,
    as_of BIGINT NOT NULL,
    caller TEXT NOT NULL,
    version TEXT NOT NULL,
    layout TEXT NOT NULL,
    option TEXT NOT NULL,
    arm TEXT NOT NULL,
    propensity DOUBLE PRECISION NOT NULL,
    run TEXT NOT NULL,
    digest BLOB NOT NULL,  -- SHA-256 of the payload, which holds a salt
    writer TEXT NOT NULL,
    commit_number BIGINT NOT NULL,
    -- The rest is personal data, and can be erased without breaking the chain.
    request_key BLOB,
    subject_id TEXT,
    account_id TEXT,
    payload BLOB
);
CREATE UNIQUE INDEX decisions_by_request ON decisions (request_key) WHERE request_key IS NOT NULL;

-- Rows are only added. The last of a decision and name, by observed_at and then number, is in force.
CREATE TABLE outcomes (
    decision_id TEXT NOT NULL,
    number BIGINT NOT NULL,
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    value DOUBLE PRECISION,  -- null withdraws an earlier value
    observed_at BIGINT NOT NULL,
    time BIGINT NOT NULL,
    caller TEXT NOT NULL,
    PRIMARY KEY (decision_id, number)
);

-- A subject's history: what decisions reserved or recorded, and what callers reported.
CREATE TABLE events (
    subject_id TEXT NOT NULL,
    kind TEXT NOT NULL,
    time BIGINT NOT NULL,
    id TEXT NOT NULL,  -- the decision's, or a hash of the caller's event id
    account_id TEXT NOT NULL,  -- empty for all of the subject's accounts
    amount DOUBLE PRECISION NOT NULL,
    state TEXT NOT NULL,  -- reserved, confirmed or released. All but the last count
    PRIMARY KEY (subject_id, kind, time, id)
) WITHOUT ROWID;
CREATE UNIQUE INDEX events_by_id ON events (id, kind);
