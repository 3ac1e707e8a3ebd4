// Package signature checks OpenPGP and minisign signatures against a key that the config gives.
package signature

import (
	"errors"
	"strings"

	"aead.dev/minisign"
	"github.com/ProtonMail/go-crypto/openpgp"
)

// Key is one minisign public key, or one or more OpenPGP public keys.
type Key struct {
	minisign *minisign.PublicKey
	openPGP  openpgp.EntityList
}

// ParseKey reads armored OpenPGP keys, or a minisign key with or without its comment line.
func ParseKey(text string) (*Key, error) {
	if strings.Contains(text, armorStart) {
		ring, err := parseKeyRing(text)
		if err != nil {
			return nil, err
		}
		return &Key{openPGP: ring}, nil
	}
	var key minisign.PublicKey
	if key.UnmarshalText([]byte(strings.TrimSpace(text))) != nil {
		return nil, errors.New("must be the text of an armored OpenPGP public key or of a minisign public key")
	}
	return &Key{minisign: &key}, nil
}

// IsMinisign reports whether the key is minisign's, whose signatures are always detached.
func (k *Key) IsMinisign() bool { return k.minisign != nil }

// Verify checks a detached signature of message.
func (k *Key) Verify(message, signature []byte) error {
	if k.minisign == nil {
		return k.verifyOpenPGP(message, signature)
	}
	if !minisign.Verify(*k.minisign, message, signature) {
		return errors.New("the minisign signature does not fit the file and the key")
	}
	return nil
}
