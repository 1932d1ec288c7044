CREATE FUNCTION owned_runs() RETURNS TABLE (_number bigint, _class bigint) ROWS 10 IN_PLPGSQL $$
BEGIN
    RETURN QUERY SELECT number, class FROM runs WHERE owner IS NOT NULL;
END $$;

CREATE VIEW tallies AS SELECT class, runs FROM resting UNION ALL SELECT _class, 1 FROM owned_runs();

-- Transactions commit out of order, so the feed ends at the oldest that is still open.
CREATE VIEW feed_end AS
SELECT pg_snapshot_xmin(pg_current_snapshot())::text::bigint + feed_offset AS stamp
FROM staterail_format;

-- The last condition excludes the entries that await garbage collection.
CREATE VIEW feed AS
SELECT stamp, run, seq, bytes FROM history
WHERE stamp < (SELECT stamp FROM feed_end)
  AND (SELECT seq >= first_seq FROM runs WHERE number = run);
