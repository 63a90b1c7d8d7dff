-- A leader of format 1 may be writing meanwhile. These lock the tables in its order, so none deadlocks.

-- 1 for the latest attempt of a task that runs or may run again. A restart reads only these.
ALTER TABLE attempts ADD COLUMN unfinished BIGINT;
UPDATE attempts SET unfinished = 1
WHERE job IN (SELECT id FROM jobs WHERE settled IS NULL)
    AND record NOT LIKE '%"fate":"succeeded"%'
    AND record NOT LIKE '%"fate":"failed"%'
    AND NOT EXISTS (
        SELECT 1 FROM attempts AS later
        WHERE later.job = attempts.job AND later.task = attempts.task AND later.attempt > attempts.attempt
    );
CREATE INDEX attempts_unfinished ON attempts (job, task) WHERE unfinished IS NOT NULL;

-- 1 for an attempt that failed or timed out, or by which its task has failed.
ALTER TABLE attempts ADD COLUMN failed BIGINT;
UPDATE attempts SET failed = 1
WHERE record LIKE '%"state":"failed"%' OR record LIKE '%"state":"timed_out"%' OR record LIKE '%"fate":"failed"%';
CREATE INDEX attempts_failed ON attempts (job, task, attempt) WHERE failed IS NOT NULL;
-- Absent while it runs, and in the rows of format 1. It has no index, which would cost each write.
ALTER TABLE attempts ADD COLUMN ended BIGINT;

-- A queue's path that is too long for an index is kept here, and `queue` holds its hash.
ALTER TABLE usage_steps ADD COLUMN long_queue TEXT;
-- For a row that older ones were merged into, the length of the day or month from `quarter`.
ALTER TABLE usage_steps ADD COLUMN spread BIGINT NOT NULL DEFAULT 0;
CREATE INDEX usage_steps_by_spread ON usage_steps (spread, quarter);
-- Of what was held in the row's period, the part that was measured, and how much of that was busy.
ALTER TABLE usage_steps ADD COLUMN cpu_busy DOUBLE PRECISION NOT NULL DEFAULT 0;
ALTER TABLE usage_steps ADD COLUMN cpu_measured DOUBLE PRECISION NOT NULL DEFAULT 0;
ALTER TABLE usage_steps ADD COLUMN gpu_busy DOUBLE PRECISION NOT NULL DEFAULT 0;
ALTER TABLE usage_steps ADD COLUMN gpu_measured DOUBLE PRECISION NOT NULL DEFAULT 0;

-- Records that a server could not use, as it found them. Nothing reads or removes these.
CREATE TABLE set_aside (
    subject TEXT NOT NULL,
    time    BIGINT NOT NULL,
    cause   TEXT NOT NULL,
    record  TEXT NOT NULL
);

-- Those whom an admin has given groups or removed.
CREATE TABLE users (
    name   TEXT PRIMARY KEY,
    record TEXT NOT NULL
);

-- What the server's notifier has yet to take.
CREATE TABLE notices (
    sequence BIGINT PRIMARY KEY,
    time     BIGINT NOT NULL,
    record   TEXT NOT NULL
);

-- What jobs' own launchers have reported. `ending` is absent until they tell of it.
CREATE TABLE steps (
    job     BIGINT NOT NULL,
    task    BIGINT NOT NULL,
    attempt BIGINT NOT NULL,
    number  BIGINT NOT NULL,
    record  TEXT NOT NULL,
    ending  TEXT,
    PRIMARY KEY (job, task, attempt, number)
);

-- What a task has used over time, from `since` on. The task -1 is the job as a whole.
CREATE TABLE measures (
    job    BIGINT NOT NULL,
    task   BIGINT NOT NULL,
    since  BIGINT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (job, task, since)
);

-- Recent use and spending, of each queue and user. It has no index by time, which would cost each write.
CREATE TABLE past (
    name   TEXT PRIMARY KEY,
    time   BIGINT NOT NULL,
    record TEXT NOT NULL
);

-- Also those that have ended. A name can be used again after that.
CREATE TABLE windows (
    name   TEXT NOT NULL,
    opens  BIGINT NOT NULL,
    closes BIGINT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (name, opens)
);

-- What the overview's charts show.
CREATE TABLE samples (
    time    BIGINT PRIMARY KEY,
    expires BIGINT NOT NULL,
    record  TEXT NOT NULL
);
CREATE INDEX samples_by_expiry ON samples (expires);

-- A server of format 1 looks at the version and only then takes the lease. If this migration came
-- between the two, it would lead and write rows that lack the new columns. Now its statement fails.
ALTER TABLE cluster RENAME COLUMN lease_until TO leased_until;
