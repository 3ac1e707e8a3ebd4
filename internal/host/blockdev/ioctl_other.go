//go:build !linux

package blockdev

import "errors"

const uncached = 0

func identifyNVMe(string, int) ([]byte, error) { return nil, errors.ErrUnsupported }
