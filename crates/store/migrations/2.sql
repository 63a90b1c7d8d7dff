-- A queue's path that is too long for an index is kept here, and `queue` holds its hash.
ALTER TABLE usage_steps ADD COLUMN long_queue TEXT;
-- For a row that older ones were merged into, the length of the day or month from `quarter`.
ALTER TABLE usage_steps ADD COLUMN spread BIGINT NOT NULL DEFAULT 0;
CREATE INDEX usage_steps_by_spread ON usage_steps (spread, quarter);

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

-- Records that a server could not use, as it found them. Nothing reads or removes these.
CREATE TABLE set_aside (
    subject TEXT NOT NULL,
    time    BIGINT NOT NULL,
    cause   TEXT NOT NULL,
    record  TEXT NOT NULL
);
