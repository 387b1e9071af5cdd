"""Finds the first cause of a failure, and not the last error."""

from opd.shared.runtime.diagnosis.verdicts import (
    Diagnosis,
    diagnose_attempt,
    diagnose_failure,
    diagnose_logs,
    diagnosis_of,
)

__all__ = ["Diagnosis", "diagnose_attempt", "diagnose_failure", "diagnose_logs", "diagnosis_of"]
