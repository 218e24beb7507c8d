"""MindFormers' training step without its overflow test, whose operator exists only on Ascend. Drop this on a card."""

from mindformers.tools.register import MindFormerModuleType, MindFormerRegister
from mindformers.wrapper import MFTrainOneStepCell
from mindspore import Tensor


@MindFormerRegister.register(MindFormerModuleType.WRAPPER)
class CpuStep(MFTrainOneStepCell):
    def get_overflow_status(self, status, compute_output):
        return Tensor(False)
