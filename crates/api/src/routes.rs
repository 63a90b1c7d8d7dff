//! Every route under `/api/v1`. This one table makes both the router and the OpenAPI document.

use crate::openapi::Routes;
use crate::{
    Control, View, change, channels, cluster, details, history, jobs, measures, overview, past,
    session, steps, submit, users, windows,
};

#[rustfmt::skip]
pub(crate) fn reading<B: View>() -> Routes<B> {
    Routes::new()
        .get("/jobs", jobs::list_jobs, "Lists jobs that wait or run, oldest first")
        .get("/jobs/{id}", jobs::get_job, "Gives one job, with its first page of attempts")
        .get("/jobs/{id}/attempts", jobs::list_attempts, "Lists a job's attempts, by task")
        .get("/jobs/{id}/why", jobs::explain_job, "Says why a job waits or was evicted")
        .get("/jobs/{id}/measures", measures::get_job_measures, "Gives a job's use over time")
        .get("/queues", cluster::list_queues, "Lists each queue in each partition, parents first")
        .get("/queues/users", cluster::list_queue_users, "Lists users' recent use and budgets")
        .get("/queues/measures", measures::list_queue_measures, "Lists what running tasks use")
        .get("/windows", windows::list_windows, "Lists windows, and the work that is in their way")
        .get("/nodes", cluster::list_nodes, "Lists nodes by name")
        .get("/config", cluster::get_config, "Gives the configuration in force")
        .post("/config/dry-run", cluster::dry_run_config, "Says what a configuration would change")
        .get("/overview", overview::get_overview, "Sums up each partition, and what needs attention")
        .get("/history", history::get_history, "Gives use and backlog by queue, for up to a day")
        .get("/events", past::list_events, "Lists events, oldest first")
        .get("/events/stream", past::stream_events, "Streams the same, and then each new event")
        .get("/usage", past::list_usage, "Lists CPU and GPU hours by queue and user")
        .get("/identity", session::get_identity, "Says whom the token stands for")
        .post("/sessions/codes", session::create_code, "Makes a code that signs a browser in")
        .post("/sessions", session::create_session, "Trades a code for a session")
        .post("/sessions/end", session::end_session, "Ends a session, if it has not ended")
}

#[rustfmt::skip]
pub(crate) fn all<B: Control>() -> Routes<B> {
    reading()
        .post("/jobs", submit::submit_jobs, "Submits jobs, all of them or none")
        .post("/jobs/dry-run", submit::dry_run_jobs, "Says what each job alone would meet")
        .post("/jobs/watch", jobs::watch_jobs, "Streams changes to jobs until they are over")
        .post("/jobs/change", change::change_jobs, "Cancels, holds, retries or updates many jobs")
        .post("/jobs/details", details::list_details, "Lists jobs with their specs and attempts")
        .get("/jobs/{id}/steps", steps::list_steps, "Lists the steps that a job has reported")
        .post("/jobs/{id}/steps", steps::begin_step, "Numbers and records a step")
        .post("/jobs/{id}/steps/end", steps::end_step, "Records how a step has ended")
        .get("/jobs/{id}/logs", jobs::stream_logs, "Streams a job's output")
        .post("/jobs/{id}/cancel", jobs::cancel_job, "Cancels a job, unless it is final")
        .post("/jobs/{id}/scale", jobs::scale_job, "Sets a job's number of tasks")
        .get("/jobs/{id}/attach", channels::attach_job, "Leads to a job's terminal or stdin")
        .get("/jobs/{id}/exec", channels::exec_in_job, "Runs a command inside a task")
        .get("/jobs/{id}/forward", channels::forward_port, "Leads to a port of a task's node")
        .patch("/nodes/{name}", cluster::change_node, "Overrides what a node's agent announces")
        .delete("/nodes/{name}", cluster::remove_node, "Forgets a node; its tasks run elsewhere")
        .post("/nodes/{name}/drain", cluster::drain_node, "Gives a node no new tasks")
        .post("/nodes/{name}/resume", cluster::resume_node, "Ends a node's drain or pause")
        .post("/windows", windows::create_window, "Keeps nodes for a span of time")
        .delete("/windows/{name}", windows::delete_window, "Ends a window, or calls it off")
        .put("/config", cluster::replace_config, "Replaces the configuration whole")
        .get("/tokens", cluster::list_tokens, "Lists tokens, without their secrets")
        .post("/tokens", cluster::create_token, "Makes a token")
        .delete("/tokens/{id}", cluster::revoke_token, "Revokes a token, and its sessions")
        .get("/users", users::list_users, "Lists users by name")
        .put("/users/{name}", users::set_user, "Sets a user's groups, for all their tokens")
        .delete("/users/{name}", users::remove_user, "Revokes a user's tokens, and their logins")
        .post("/logins", users::create_login, "Makes a token for a user of a login machine")
        .get("/audit", cluster::list_actions, "Lists who has changed what, oldest first")
}
