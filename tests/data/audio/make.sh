#!/bin/sh
# Writes the files in this folder with the programs that they are named after.
set -eu
cd "$(dirname "$0")"

sound() {
    python -c "import sys, numpy as np
sys.stdout.buffer.write(np.round(9000 * np.sin(np.arange($1) ** 2 / 20_000)).astype('<i2'))"
}
ff() { ffmpeg -v error -y -f s16le -ar 8000 -i - "$@"; }

for format in wav aiff au caf w64 flac; do
    sound 1000 | ff -f $format - | cat > ffmpeg_pipe.$format
    sound 1000 | sox -V1 -t s16 -r 8000 -c 1 - -t $format - | cat > sox_pipe.$format
done
sound 1000 | ff -rf64 always -f wav - | cat > ffmpeg_pipe.rf64
sound 1000 | flac -sc --force-raw-format --endian=little --sign=signed --channels=1 --bps=16 \
    --sample-rate=8000 --no-padding - | cat > flac_pipe.flac
flac -sdc flac_pipe.flac | cat > flac_pipe.wav
flac -sdc --force-aiff-format flac_pipe.flac | cat > flac_pipe.aiff
cat ffmpeg_pipe.wav | flac -sc --no-padding - | cat > flac_from_pipe.flac

sound 8000 | lame --quiet -r -s 8 -m m -V 2 - lame.mp3
sound 8000 | lame --quiet -r -s 8 -m m -V 2 - - | cat > lame_no_summary.mp3
sound 8000 | oggenc -Q -r -R 8000 -C 1 -o oggenc.ogg -
sound 8000 | opusenc --quiet --raw --raw-rate 8000 --raw-chan 1 --bitrate 16 - opusenc.opus
sound 8000 | ff ffmpeg.mp3
sound 8000 | ff ffmpeg.aac
sound 8000 | ff -movflags faststart ffmpeg.m4a
sound 8000 | ff -c:a libopus ffmpeg.mka
sound 8000 | ff -frame_size 192 -metadata_header_padding 0 ffmpeg.flac
sound 8000 | ff -c:a libopus -page_duration 100000 ffmpeg.ogg
sound 1000 | ff -af 'pan=stereo|c0=c0|c1=-1*c0' -c:a alac ffmpeg_alac.m4a
