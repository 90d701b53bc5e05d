"""The pose benchmark of Yin et al., "Meta-Learning without Memorization": pictures of turned objects."""

from fsreg.datamodules.sources.pose.reading import read_pose
from fsreg.datamodules.sources.pose.views import PoseData, Views

__all__ = ["PoseData", "Views", "read_pose"]
