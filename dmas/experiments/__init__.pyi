from .claims import agreement as agreement
from .claims import off_chain_claim as off_chain_claim
from .claims import share_claim as share_claim
from .parameters import Parameters as Parameters
from .results import Results as Results
from .run import run_workload as run_workload
from .virtual import simulate as simulate
