-- A queue's path that is too long for an index is kept here, and `queue` holds its hash.
ALTER TABLE usage_steps ADD COLUMN long_queue TEXT;
-- For a row that older ones were merged into, the length of the day or month from `quarter`.
ALTER TABLE usage_steps ADD COLUMN spread BIGINT NOT NULL DEFAULT 0;
CREATE INDEX usage_steps_by_spread ON usage_steps (spread, quarter);
