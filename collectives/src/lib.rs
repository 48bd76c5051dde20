//! Collectives as schedules, with their checker, cost model and executor.
