package signature

import (
	"bytes"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"aead.dev/minisign"
	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func fixture(t testing.TB, name string) []byte {
	text, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return text
}

func keyFrom(t testing.TB, name string) *Key {
	key, err := ParseKey(string(fixture(t, name)))
	require.NoError(t, err)
	return key
}

func TestGnuPGSignaturesOutliveTheirKeyButNotItsRevocation(t *testing.T) {
	sums := fixture(t, "SUMS")
	signed, inline := SplitClearsigned(bytes.ReplaceAll(fixture(t, "SUMS.clearsigned"), []byte("\n"), []byte("\r\n")))
	for name, c := range map[string]struct{ message, signature []byte }{
		"armored":     {sums, fixture(t, "SUMS.asc")},
		"binary":      {sums, fixture(t, "SUMS.sig")},
		"clearsigned": {signed, inline},
	} {
		for _, key := range []string{"expired-key.asc", "renewed-key.asc"} {
			assert.NoError(t, keyFrom(t, key).Verify(c.message, c.signature), name)
			assert.Error(t, keyFrom(t, key).Verify(append([]byte("0"), c.message...), c.signature), name)
			assert.Error(t, keyFrom(t, key).Verify(c.message, nil), name)
		}
		assert.ErrorContains(t, keyFrom(t, "revoked-key.asc").Verify(c.message, c.signature), "revoked", name)
	}
}

func TestASignatureMadeAfterTheKeyExpiredIsRefused(t *testing.T) {
	sums, late := fixture(t, "SUMS"), fixture(t, "SUMS.late.sig")
	assert.ErrorContains(t, keyFrom(t, "expired-key.asc").Verify(sums, late), "expired")
	assert.NoError(t, keyFrom(t, "renewed-key.asc").Verify(sums, late))
}

// synctest's clock starts in 2000, before the key, its signatures and its revocation.
func TestAClockThatIsNotSetChangesNoVerdict(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sums, signature := fixture(t, "SUMS"), fixture(t, "SUMS.sig")
		assert.NoError(t, keyFrom(t, "renewed-key.asc").Verify(sums, signature))
		assert.ErrorContains(t, keyFrom(t, "expired-key.asc").Verify(sums, fixture(t, "SUMS.late.sig")), "expired")
		assert.ErrorContains(t, keyFrom(t, "revoked-key.asc").Verify(sums, signature), "revoked")
	})
}

func TestARevocationCountsBeforeItsDate(t *testing.T) {
	entity, err := openpgp.NewEntity("Releases", "", "", &packet.Config{Algorithm: packet.PubKeyAlgoEdDSA})
	require.NoError(t, err)
	var signature bytes.Buffer
	require.NoError(t, openpgp.DetachSign(&signature, entity, bytes.NewReader(nil), nil))
	key := &Key{openPGP: openpgp.EntityList{entity}}
	require.NoError(t, key.Verify(nil, signature.Bytes()))

	nextYear := &packet.Config{Time: func() time.Time { return time.Now().AddDate(1, 0, 0) }}
	require.NoError(t, entity.RevokeKey(packet.KeyRetired, "", nextYear))
	assert.ErrorContains(t, key.Verify(nil, signature.Bytes()), "revoked")
}

func TestMinisign(t *testing.T) {
	public, private, err := minisign.GenerateKey(nil)
	require.NoError(t, err)
	_, stranger, err := minisign.GenerateKey(nil)
	require.NoError(t, err)
	keyFile, err := public.MarshalText()
	require.NoError(t, err)
	message := []byte("sums")
	prehashed := minisign.NewReader(bytes.NewReader(message))
	_, _ = prehashed.Read(make([]byte, 100))

	for _, text := range []string{public.String(), string(keyFile) + "\n"} {
		key, err := ParseKey(text)
		require.NoError(t, err)
		assert.NoError(t, key.Verify(message, minisign.Sign(private, message)))
		assert.NoError(t, key.Verify(message, prehashed.Sign(private)))
		assert.Error(t, key.Verify([]byte("other"), minisign.Sign(private, message)))
		assert.Error(t, key.Verify(message, minisign.Sign(stranger, message)))
	}
}
