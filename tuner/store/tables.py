"""The schema. Optuna keeps its own tables in the same database, so ours carry a prefix."""

import sqlalchemy as sa

metadata = sa.MetaData()

studies = sa.Table(
    "tuner_studies",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.Text, nullable=False, unique=True),
    sa.Column("spec", sa.JSON, nullable=False),
    sa.Column("sizing", sa.JSON(none_as_null=True)),
    sa.Column("created_at", sa.Float, nullable=False),
)

runs = sa.Table(
    "tuner_runs",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("study_id", sa.ForeignKey("tuner_studies.id", ondelete="CASCADE"), nullable=False, index=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("engine", sa.Text, nullable=False),
    sa.Column("card", sa.JSON, nullable=False),
    sa.Column("details", sa.JSON, nullable=False),
    sa.Column("conclusion", sa.JSON(none_as_null=True)),
    sa.Column("started_at", sa.Float, nullable=False),
    sa.Column("ended_at", sa.Float),
)

trials = sa.Table(
    "tuner_trials",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("run_id", sa.ForeignKey("tuner_runs.id", ondelete="CASCADE"), nullable=False, index=True),
    sa.Column("argv", sa.JSON, nullable=False),
    sa.Column("knobs", sa.JSON, nullable=False),
    sa.Column("outcome", sa.Text, nullable=False),
    sa.Column("message", sa.Text, nullable=False),
    sa.Column("seconds", sa.Float, nullable=False),
    sa.Column("build", sa.Text, nullable=False),
    sa.Column("files", sa.JSON, nullable=False),
    sa.Column("devices", sa.JSON, nullable=False),
)

launches = sa.Table(
    "tuner_launches",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("run_id", sa.ForeignKey("tuner_runs.id", ondelete="CASCADE"), nullable=False, index=True),
    sa.Column("trial_id", sa.ForeignKey("tuner_trials.id", ondelete="CASCADE"), index=True),
    sa.Column("purpose", sa.Text, nullable=False),
    sa.Column("round", sa.Integer, nullable=False),
    sa.Column("engine", sa.Text, nullable=False),
    sa.Column("argv", sa.JSON, nullable=False),
    sa.Column("knobs", sa.JSON, nullable=False),
    sa.Column("outcome", sa.Text, nullable=False),
    sa.Column("message", sa.Text, nullable=False),
    sa.Column("load_s", sa.Float, nullable=False),
    sa.Column("total_s", sa.Float, nullable=False),
    sa.Column("context_tokens", sa.Integer, nullable=False),
    sa.Column("peak_memory_mib", sa.Float, nullable=False),
    sa.Column("log_path", sa.Text, nullable=False),
    sa.Column("log_tail", sa.Text, nullable=False),
    sa.Column("build", sa.Text, nullable=False),
    sa.Column("files", sa.JSON, nullable=False),
    sa.Column("devices", sa.JSON, nullable=False),
    sa.Column("load", sa.Text, nullable=False),  # JSON, kept as text since the same few are read many times
    sa.Column("peak_memory_by_device_mib", sa.JSON, nullable=False),
)

requests = sa.Table(
    "tuner_requests",
    metadata,
    sa.Column("launch_id", sa.ForeignKey("tuner_launches.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("request_id", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("timed", sa.Boolean, nullable=False),
    sa.Column("continues", sa.Boolean, nullable=False),
    sa.Column("seed", sa.BigInteger),
    sa.Column("flaw", sa.Text, nullable=False),
    sa.Column("prompt_tokens", sa.Integer, nullable=False),
    sa.Column("cached_tokens", sa.Integer, nullable=False),
    sa.Column("prompt_ms", sa.Float, nullable=False),
    sa.Column("output_tokens", sa.Integer, nullable=False),
    sa.Column("decode_ms", sa.Float, nullable=False),
    sa.Column("drafted", sa.Integer, nullable=False),
    sa.Column("accepted", sa.Integer, nullable=False),
    sa.Column("first_token_s", sa.Float, nullable=False),
    sa.Column("wall_s", sa.Float, nullable=False),
    sa.Column("finish_reason", sa.Text, nullable=False),
    sa.Column("energy_j", sa.Float),
    sa.Column("memory_mib", sa.Float, nullable=False),
    sa.Column("disturbance", sa.Text, nullable=False),
    sa.Column("trace", sa.LargeBinary, nullable=False),  # zlib of JSON: text, token ids, chunk times and rounds
    sa.Column("load", sa.Text, nullable=False),
    sa.Column("planned_s", sa.Float, nullable=False),
    sa.Column("started_s", sa.Float, nullable=False),
    sa.Column("pinned", sa.Boolean, nullable=False),
    sa.Column("reread_tokens", sa.Integer, nullable=False),
    sa.Column("reread_cause", sa.Text, nullable=False),
    sa.Column("stretch", sa.Float, nullable=False),
)

# Measurements that outlive a study, such as the quality of a cache type on a model.
facts = sa.Table(
    "tuner_facts",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("value", sa.JSON, nullable=False),
)

# A study that was asked for. It names one of the operator's study files, and holds no command.
jobs = sa.Table(
    "tuner_jobs",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("offer", sa.Text, nullable=False),
    sa.Column("location", sa.Text, nullable=False),
    sa.Column("gpu", sa.Text),
    sa.Column("options", sa.JSON, nullable=False),
    sa.Column("state", sa.Text, nullable=False, index=True),
    sa.Column("study", sa.Text),
    sa.Column("message", sa.Text, nullable=False),
    sa.Column("queued_at", sa.Float, nullable=False),
    sa.Column("ended_at", sa.Float),
)

events = sa.Table(
    "tuner_events",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("job_id", sa.ForeignKey("tuner_jobs.id", ondelete="CASCADE"), nullable=False, index=True),
    sa.Column("worker", sa.Text, nullable=False),
    sa.Column("stage", sa.Text, nullable=False),
    sa.Column("message", sa.Text, nullable=False),
    sa.Column("trials", sa.Integer, nullable=False),
    sa.Column("best", sa.Text, nullable=False),
    sa.Column("left_s", sa.Float),
    sa.Column("at", sa.Float, nullable=False),
)

# The living: a worker whose lease has run out is deleted, which frees its claims.
workers = sa.Table(
    "tuner_workers",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("card", sa.JSON, nullable=False),
    sa.Column("offers", sa.JSON(none_as_null=True)),
    sa.Column("job_id", sa.ForeignKey("tuner_jobs.id", ondelete="SET NULL")),
    sa.Column("expires_at", sa.Float, nullable=False),
    sa.Column("process", sa.JSON(none_as_null=True)),  # by which its own machine sees at once that it has ended
)

# What only one worker may do at a time: use a card, run a trial, confirm a study.
claims = sa.Table(
    "tuner_claims",
    metadata,
    sa.Column("scope", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("study_id", sa.ForeignKey("tuner_studies.id", ondelete="CASCADE")),
    sa.Column("worker", sa.ForeignKey("tuner_workers.name", ondelete="SET NULL")),
    sa.Column("subject", sa.JSON(none_as_null=True)),
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("claimed_at", sa.Float, nullable=False),
)
