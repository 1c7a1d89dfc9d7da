import torch
from support.rows import row


def samples(make):
    """A short window, a transform of odd size, and a hop past the signal's end."""
    is_real = "complex" not in make.dtype
    yield make(2, 70), make(16), 16, 5, 16, False, is_real, not is_real
    yield make(40), make(6), 9, 4, 6, True, is_real, False
    yield make(3, 12), None, 12, 2**40, 7, False, False, not is_real


def stft(x, window, size, hop, window_size, is_normalised, is_one_sided, returns_complex):
    """By the definition's sum."""
    window = torch.ones(window_size) if window is None else window
    times = torch.arange(window_size).double() + (size - window_size) // 2
    frequencies = torch.arange(size // 2 + 1 if is_one_sided else size).double()
    waves = torch.exp(-2j * torch.pi * (frequencies[:, None] * times % size) / size) * window
    frames = x.unfold(-1, size, hop)[..., times.long()].to(waves.dtype)
    spectra = waves @ frames.mT / (size**0.5 if is_normalised else 1)
    return spectra if returns_complex else torch.view_as_real(spectra)


row("Stft", samples, stft, ulps=8, cancels=True)
