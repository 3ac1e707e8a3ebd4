package state

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
)

// Hasher makes fingerprints for change detection. They are keyed, so that one in a container's
// label or a status cannot be used to guess a secret.
type Hasher struct {
	key func() []byte
}

// KeyKind is the kind of the key's record.
const KeyKind = "agent"

type keyRecord struct {
	Key []byte `json:"key"`
}

// Hasher loads this machine's key. If there is none it makes one, and saves it when keep is set.
func (s *Store) Hasher(keep bool) (Hasher, error) {
	var record keyRecord
	found, err := s.Load(KeyKind, "hash-key", &record)
	if err == nil && !found {
		record.Key = []byte(rand.Text())
		if keep {
			err = s.Save(KeyKind, "hash-key", record)
		}
	}
	return Hasher{key: func() []byte { return record.Key }}, err
}

// Sum returns the fingerprint of parts.
func (h Hasher) Sum(parts ...string) string {
	mac := hmac.New(sha256.New, h.key())
	for _, part := range parts {
		mac.Write(binary.BigEndian.AppendUint64(nil, uint64(len(part))))
		mac.Write([]byte(part))
	}
	return hex.EncodeToString(mac.Sum(nil)[:16])
}

// PublicSum is Sum without the key, for parts that hold no secret. It stays valid in an image, which has no key.
func PublicSum(parts ...string) string {
	return Hasher{key: func() []byte { return nil }}.Sum(parts...)
}
