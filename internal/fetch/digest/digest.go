// Package digest names content by its hash, and remembers the hashes of files that have not changed.
package digest

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"fmt"
	"hash"
	"hash/crc32"
	"hash/crc64"
	"strings"
)

// Algorithm is a way to hash.
type Algorithm string

// A config may name the first two. The rest are what object stores keep.
const (
	SHA256    Algorithm = "sha256"
	SHA512    Algorithm = "sha512"
	sha1Sum   Algorithm = "sha1"
	md5Sum    Algorithm = "md5"
	crc32IEEE Algorithm = "crc32"
	crc32C    Algorithm = "crc32c"
	crc64NVME Algorithm = "crc64nvme"
)

// Digest is an algorithm and its result, as in sha256:9f86…. Empty means none.
type Digest string

// Parse reads a digest written in hex.
func (a Algorithm) Parse(text string) (Digest, error) {
	sum, err := hex.DecodeString(text)
	if size := a.New().Size(); err != nil || len(sum) != size {
		return "", fmt.Errorf("must be a %s digest of %d hex digits", a, 2*size)
	}
	return a.of(sum), nil
}

func (a Algorithm) of(sum []byte) Digest { return Digest(fmt.Sprintf("%s:%x", a, sum)) }

// Algorithm returns the digest's algorithm, or SHA256 if there is no digest.
func (d Digest) Algorithm() Algorithm {
	if name, _, found := strings.Cut(string(d), ":"); found {
		return Algorithm(name)
	}
	return SHA256
}

// Hash computes a digest of what is written to it.
type Hash struct {
	hash.Hash
	algorithm Algorithm
}

// Digest returns the digest of everything written so far.
func (h Hash) Digest() Digest { return h.algorithm.of(h.Sum(nil)) }

// New starts a hash.
func (a Algorithm) New() Hash {
	switch a {
	case SHA512:
		return Hash{sha512.New(), a}
	case sha1Sum:
		return Hash{sha1.New(), a}
	case md5Sum:
		return Hash{md5.New(), a}
	case crc32IEEE:
		return Hash{crc32.NewIEEE(), a}
	case crc32C:
		return Hash{crc32.New(crc32.MakeTable(crc32.Castagnoli)), a}
	case crc64NVME:
		const polynomial = 0x9a6c9329ac4bc9b5
		return Hash{crc64.New(crc64.MakeTable(polynomial)), a}
	default:
		return Hash{sha256.New(), SHA256}
	}
}
