"""The passes that finish scalar IR, in order."""

from twc.passes.scalar.contract_fma import ContractFma
from twc.passes.scalar.cse import ScalarCse
from twc.passes.scalar.dce import ScalarDce
from twc.passes.scalar.expand import ExpandOperations
from twc.passes.scalar.fold import ScalarFold
from twc.passes.scalar.hoist_invariants import HoistInvariants
from twc.passes.scalar.lower_vectors import LowerVectors
from twc.passes.scalar.reduce_addresses import ReduceAddresses

PASSES = (
    LowerVectors(),
    ScalarFold(),
    HoistInvariants(),
    ReduceAddresses(),
    ScalarCse(),
    ScalarDce(),
    ContractFma(),
    ExpandOperations(),
)
