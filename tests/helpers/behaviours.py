"""What any scheduler must do. These tests run on SQLite, on PostgreSQL and under Temporal."""

_FILES = ("test_behaviours.py", "test_paused_agents.py")
# Beside all the tests in those.
_NAMES = {
    # Order
    "fault_29_messages_sent_at_once_are_answered_one_by_one_in_order",
    "cancelling_queued_runs_keeps_the_rest_in_order",
    "the_last_decision_puts_the_run_before_its_threads_later_messages",
    # Waits and timers
    "a_delayed_run_starts_when_it_is_due_and_keeps_its_place_on_its_thread",
    "a_decision_that_comes_while_a_sibling_runs_is_not_lost",
    "fault_34_an_approval_expires_and_the_wait_is_not_counted_as_work",
    "fault_36_a_grandchilds_approval_surfaces_on_the_root_and_survives_a_restart",
    "an_open_runtime_fires_and_answers_by_itself",
    "a_reminder_set_by_another_process_wakes_a_worker",
    "workers_sweep_by_themselves_and_a_slow_follower_still_gets_the_end",
    "a_step_an_agent_a_sleep_and_a_payment",
    "twenty_racing_results_resume_a_run_once_after_a_restart",
    "the_next_message_answers_and_is_part_of_the_threads_history",
    "a_queued_a_waiting_and_an_ended_run",
    # Writers that are no workers
    "a_row_becomes_a_run_when_its_transaction_commits",
    "a_client_submits_for_a_worker_even_inside_a_running_loop",
    "a_run_is_cancelled_from_another_process",
    # Jobs
    "only_a_2xx_counts_and_every_try_is_the_same",
    "a_410_stops_it_and_it_can_be_resent",
    # Stops and takeovers
    "a_call_that_outlasts_the_drain_is_charged_and_sent_again",
    "fault_37_a_replaced_worker_can_write_nothing",
    "fault_39_sigterm_lets_a_leg_finish_and_hands_the_run_on",
    "a_shutdown_lets_a_step_end_and_starts_no_other",
    "a_slow_suspect_holds_others_back_only_for_a_while",
    # Whose work it is
    "a_live_worker_is_known_until_it_stops",
    "a_worker_leaves_other_agents_runs_alone",
    "a_worker_that_lacks_a_runs_model_does_not_keep_it_from_one_that_has",
    "write_backs_and_summaries_wait_for_their_own_key",
    "waiting_for_a_held_run_returns_it_and_a_batch_goes_on",
    "run_works_on_its_own_thread_only",
}


def include(test):
    return test.path.name in _FILES or test.name.removeprefix("test_") in _NAMES
