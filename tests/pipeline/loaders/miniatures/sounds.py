"""Speech and music datasets."""

import io
import wave

from loaders.miniatures import lines, rng_for


def samples(name, count):
    values = rng_for(name).integers(-32768, 32768, count, dtype="<i2")
    values[:2] = -32768, 32767
    return values


def wav(name, rate=16000, count=None, channels=1):
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((channels, 2, rate, 0, "NONE", ""))
        sound.writeframes(samples(name, channels * (count or 4000 + len(name))).tobytes())
    return name, file.getvalue()


def lj_speech(n):
    """Quotation marks are text here, and need not be balanced."""
    names = [f"LJ{n - i:03}-0001" for i in range(n)]
    yield lines(
        "metadata.csv", (f'{name}|"In {i}, Müller said|"In number {i}, Müller said' for i, name in enumerate(names))
    )
    yield from (wav(f"wavs/{name}.wav", 22050) for name in names)


def speech_commands(n):
    names = [f"{word}/{0xB433EFF - i:08x}_nohash_{i % 12}.wav" for word in ("yes", "cat", "bed") for i in range(n)]
    yield from map(wav, [*names, "_background_noise_/pink_noise.wav"])
    yield lines("_background_noise_/README.md", ["Noise"])
    yield lines("testing_list.txt", names[::4])
    yield lines("validation_list.txt", names[1::4])


def yes_no(n):
    yield from (wav("_".join(f"{(i * 37 + 5) % 256:08b}") + ".wav", 8000) for i in range(n))
    yield lines("README", ["Yes and no in Hebrew"])


def tedlium_talk(folder, talk, n):
    sound = samples(talk, 16000 * (n // 4 + 2))
    fields = f"sample_count -i {len(sound)}\nsample_n_bytes -i 2\nchannel_count -i 1\nsample_byte_format -s2 10\n"
    header = f"NIST_1A\n   1024\n{fields}sample_rate -i 16000\nsample_coding -s3 pcm\nend_head\n"
    yield f"{folder}/sph/{talk}.sph", header.encode().ljust(1024) + sound.astype(">i2").tobytes()
    rows = (
        f"{talk} 1 {talk}_s{i % 2} {i / 4 + 0.07:.2f} {i / 4 + 0.333:.3f} <o,f0,male> so <sil> it 's {i} "
        for i in range(n)
    )
    yield lines(f"{folder}/stm/{talk}.stm", rows)


def tedlium(n):
    for release in ("TEDLIUM_release1", "TEDLIUM_release2"):
        for part in ("train", "dev", "test"):
            for talk in ("Second_2010X", "First_2009"):
                yield from tedlium_talk(f"{release}/{part}", f"{part}{talk}", n)
    yield from tedlium_talk("TEDLIUM_release-3/data", "911Talk_2010W", 3 * n)
    yield from tedlium_talk("TEDLIUM_release-3/data", "Another_2014", n)


def cmu_arctic(n):
    for speaker in ("aew", "slt"):
        names = [f"arctic_{'ab'[i % 2]}{i + 1:04}" for i in range(n)]
        yield lines(
            f"cmu_us_{speaker}_arctic/etc/txt.done.data",
            (f'( {name} "It\'s {name} (said {speaker}), etc." )' for name in names),
        )
        yield from (wav(f"cmu_us_{speaker}_arctic/wav/{name}.wav") for name in names)


def gtzan(n):
    genres = ("blues", "classical", "country", "disco", "hiphop", "jazz", "metal", "pop", "reggae", "rock")
    yield from (wav(f"{genre}/{genre}.{i:05}.wav", 22050, 40) for genre in genres for i in range(n))


def full_gtzan(n):
    return gtzan(100)


LIBRI_TTS_PARTS = [f"{part}-{quality}" for part in ("dev", "test") for quality in ("clean", "other")]
LIBRI_TTS_PARTS += ["train-clean-100", "train-clean-360", "train-other-500"]


def libri_tts(n):
    for k, part in enumerate(LIBRI_TTS_PARTS):
        for speaker, chapter in ((116 + k, 288045), (1255 + k, 74899)):
            stem = f"{part}/{speaker}/{chapter}/{speaker}_{chapter}"
            names = [f"{stem}_{i:06}_000000" for i in range(n)]
            yield lines(
                f"{stem}.trans.tsv",
                (
                    f'{name.rpartition("/")[2]}\t"Mr. {i}," he said.\t"mister {i}," he said.'
                    for i, name in enumerate(names)
                ),
            )
            yield lines(f"{stem}.book.tsv", ["unused"])
            for name in names:
                yield wav(f"{name}.wav", 24000)
                yield f"{name}.original.txt", "unused"
