package signature

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/ProtonMail/go-crypto/openpgp/clearsign"
	pgperrors "github.com/ProtonMail/go-crypto/openpgp/errors"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
)

const armorStart = "-----BEGIN PGP "

// parseKeyRing reads every block, so that an old key and its successor can be given together.
func parseKeyRing(text string) (openpgp.EntityList, error) {
	var ring openpgp.EntityList
	for _, block := range strings.Split(text, armorStart)[1:] {
		if !strings.HasPrefix(block, "PUBLIC KEY") {
			return nil, errors.New("must hold only public keys, as gpg --export --armor prints them")
		}
		keys, err := openpgp.ReadArmoredKeyRing(strings.NewReader(armorStart + block))
		if err != nil {
			return nil, fmt.Errorf("is not a usable OpenPGP key: %w", err)
		}
		ring = append(ring, keys...)
	}
	return ring, nil
}

// SplitClearsigned returns the signed part of a clearsigned text, and its signature. Any other text
// comes back whole, with no signature.
func SplitClearsigned(text []byte) (message, signature []byte) {
	block, _ := clearsign.Decode(text)
	if block == nil {
		return text, nil
	}
	signature, _ = io.ReadAll(block.ArmoredSignature.Body) // A damaged one fails in Verify.
	return block.Bytes, signature
}

func (k *Key) verifyOpenPGP(message, signature []byte) error {
	if block, err := armor.Decode(bytes.NewReader(signature)); err == nil {
		signature, _ = io.ReadAll(block.Body) // A damaged one fails below.
	}
	verifyAt := func(now time.Time) (*packet.Signature, error) {
		made, _, err := openpgp.VerifyDetachedSignature(k.openPGP, bytes.NewReader(message), bytes.NewReader(signature),
			&packet.Config{Time: func() time.Time { return now }})
		return made, err
	}
	now := time.Now()
	// A revocation counts from its own date, which this machine's clock may not have reached.
	made, err := verifyAt(now.AddDate(100, 0, 0))
	if !errors.Is(err, pgperrors.ErrKeyRevoked) {
		made, err = verifyAt(now)
	}
	// A release stays good when its key expires later, or every pinned config would break on that day.
	// The same goes for a machine whose clock is still before the signature.
	if made != nil && (made.CreationTime.After(now) || errors.Is(err, pgperrors.ErrKeyExpired) && !made.SigExpired(now)) &&
		!errors.Is(err, pgperrors.ErrKeyRevoked) {
		// The signature itself is current at its own time, so this error can only be about a
		// self-signature that renewed the key afterwards.
		if _, err = verifyAt(made.CreationTime); errors.Is(err, pgperrors.ErrSignatureExpired) {
			err = nil
		}
	}
	switch {
	case errors.Is(err, pgperrors.ErrUnknownIssuer):
		return errors.New("it is not signed by the given OpenPGP key; the publisher may have a new one")
	case err != nil:
		return fmt.Errorf("the OpenPGP signature is not valid: %w", err)
	}
	return nil
}
