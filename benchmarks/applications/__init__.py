"""Ten whole programs, each written for SciPy and for autotune. Only the second imports autotune."""

from applications import clustering, decompositions, ranking, searches, solvers
from applications.application import Application

APPLICATIONS: dict[str, Application] = {
    application.name: application
    for kind in (searches, ranking, clustering, solvers, decompositions)
    for application in kind.APPLICATIONS
}
