package archive

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/docker/go-units"
)

const (
	// MaxEntries bounds the files, links and directories of an archive.
	MaxEntries = 200_000
	// MaxNameBytes bounds their names together, and a zip's directory: both are held in memory.
	MaxNameBytes = 32 << 20
	// maxWindow bounds a decoder's memory. xz -9 needs 64 MiB, and zstd --long 128.
	maxWindow = 128 << 20

	// Unless a size is given, what is unpacked may reach freeBytes plus maxRatio times what has been
	// read so far. Software packs to about a fifth; a bomb is over the line almost at once.
	freeBytes = 128 << 20
	maxRatio  = 200
)

// ErrTooManyEntries refuses an archive over MaxEntries or MaxNameBytes.
var ErrTooManyEntries = fmt.Errorf("the archive is over the limit of %d entries, or of %d MiB of names; split it",
	MaxEntries, MaxNameBytes>>20)

// allowance decides how much an archive may unpack to.
type allowance struct {
	maxSize int64
	packed  int64
}

func (a *allowance) check(unpacked int64) error {
	switch {
	case a.maxSize > 0 && unpacked > a.maxSize:
		return fmt.Errorf("it unpacks to more than max_unpacked_size, %s", units.BytesSize(float64(a.maxSize)))
	case a.maxSize == 0 && unpacked > freeBytes+maxRatio*a.packed:
		return fmt.Errorf("it unpacks to more than the limit of %d MiB plus %d times its size; if that is right, set max_unpacked_size",
			freeBytes>>20, maxRatio)
	}
	return nil
}

// meter counts the bytes that are read through it. It fails once ctx ends or check objects.
type meter struct {
	ctx   context.Context
	from  io.Reader
	total *int64
	check func(total int64) error
	err   error
}

func (m *meter) Read(p []byte) (n int, err error) {
	if m.err = cmp.Or(m.err, m.ctx.Err()); m.err != nil {
		return 0, m.err
	}
	n, err = m.from.Read(p)
	*m.total += int64(n)
	if m.check != nil {
		if m.err = m.check(*m.total); m.err != nil {
			return 0, m.err
		}
	}
	m.err = explainWindow(err)
	return n, m.err
}
