-- How rows are read back, in every database. `row.rs` reads the columns in this order, and so
-- do earlier releases that are still running: add a column only at the end of a view.

CREATE VIEW listings AS
SELECT workflow, graph, schema, status, states, owner, due,
       number, runs.id, parent, created, coalesce(updated_at, updated) AS updated,
       coalesce(entered_at, runs.updated) AS entered
FROM runs
JOIN classes ON classes.id = runs.class
JOIN versions ON versions.id = classes.version;

CREATE VIEW run_rows AS
SELECT workflow, graph, schema, status, states, owner, due,
       number, runs.id, parent, created, coalesce(updated_at, updated) AS updated,
       revision, EXISTS (SELECT 1 FROM letters WHERE letters.run = number) AS has_mail, checkpoint,
       queue, since, wants, crash_count
FROM runs
JOIN classes ON classes.id = runs.class
JOIN versions ON versions.id = classes.version
LEFT JOIN waits ON waits.run = number;

CREATE VIEW run_counts AS
SELECT workflow, graph, schema, status, states, total
FROM (SELECT class, CAST(sum(runs) AS bigint) AS total FROM tallies GROUP BY class) counted
JOIN classes ON classes.id = counted.class
JOIN versions ON versions.id = classes.version
WHERE total > 0;
