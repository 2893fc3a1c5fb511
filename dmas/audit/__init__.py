"""Evidence of exchanges, and its audit by someone who holds no key and trusts only the chain."""

from dmas.audit.bundle import Evidence
from dmas.audit.collecting import collect
from dmas.audit.report import Report
from dmas.audit.verifying import verify

__all__ = ["Evidence", "Report", "collect", "verify"]
