//go:build !linux

package transfer

import "os"

// Both only save time, so elsewhere they do nothing.

func reserve(*os.File, int64) error { return nil }

func startWriteback(_ *os.File, _, to int64) int64 { return to }
