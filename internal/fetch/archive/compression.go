package archive

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
	"github.com/ulikunitz/xz/lzma"
)

// decompress opens whatever compression the stream's first bytes name. It returns nil if they name none.
func decompress(packed *bufio.Reader) (io.ReadCloser, error) {
	head, _ := packed.Peek(10) // A shorter stream matches less.
	has := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }
	switch {
	case has("\x1f\x8b\x08"):
		return gzip.NewReader(packed)
	case has("\xfd7zXZ\x00"):
		reader, err := xz.ReaderConfig{DictCap: maxWindow}.NewReader(packed)
		return io.NopCloser(reader), err
	case has("\x28\xb5\x2f\xfd"), has("\x50\x2a\x4d\x18"): // pzstd starts with a skippable frame.
		reader, err := zstd.NewReader(packed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true),
			zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderMaxMemory(maxWindow))
		if err != nil {
			return nil, err
		}
		return reader.IOReadCloser(), nil
	case has("BZh") && (bytes.HasSuffix(head, []byte("1AY&SY")) || bytes.HasSuffix(head, []byte("\x17rE8P\x90"))):
		return io.NopCloser(bzip2.NewReader(packed)), nil
	}
	return nil, nil
}

// explainWindow says what a decoder's refusal of a large window means.
func explainWindow(err error) error {
	_, isXZ := errors.AsType[*lzma.ErrDictSize](err)
	if isXZ || errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return fmt.Errorf("it needs more than the limit of %d MiB of memory to decompress; compress it with a smaller window", maxWindow>>20)
	}
	return err
}
