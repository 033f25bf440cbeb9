import subprocess
import sys

from patchprior.priors.catalog import PRIOR_CATALOG
from patchprior.priors.learned import LearnedPrior
from patchprior.priors.registry import LEARNED_PRIORS, PRIORS


def test_learned_entries_match_their_classes():
    class_names = {name: prior.name for name, prior in PRIORS.items() if isinstance(prior, LearnedPrior)}
    assert class_names == {name: name for name in LEARNED_PRIORS}


def test_command_help_lists_priors_without_importing_numpy():
    script = (
        "import sys, patchprior.cli.app; from patchprior.cli.options import PRIOR_HELP; "
        "print(PRIOR_HELP); sys.exit('numpy' in sys.modules)"
    )
    help_text = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert help_text.partition(";")[0].split(", ") == list(PRIOR_CATALOG)
