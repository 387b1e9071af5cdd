"""A teacher that one member of a set has trained on the service is not paid for again."""

import time

from opd.hosted.checkpoints import Checkpoints
from opd.hosted.teachers import Teacher
from opd.shared.run_folder import RunFolder
from opd.shared.spec.spec import Spec
from opd.tools.campaign import run_sets


def borrow_teachers(run: RunFolder, spec: Spec) -> None:
    own = Checkpoints(run.path)
    for other in run_sets.siblings(run):
        for teacher in (Teacher(spec, run, task) for task in spec.recipe.teachers):
            if own.of(teacher.name) or not run_sets.is_alike(teacher.name, spec, run, other):
                continue
            saved = Checkpoints(other.path).latest(teacher.name, teacher.made_by)
            if saved and saved.for_sampling and (saved.expires_at is None or saved.expires_at > time.time()):
                own.add(saved)
