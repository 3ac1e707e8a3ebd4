package checksums

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var digests = strings.NewReplacer(
	"$GOOD", strings.Repeat("a", 64), "$UPPER", strings.Repeat("A", 64), "$BAD", strings.Repeat("b", 64),
	"$LONG", strings.Repeat("c", 128), "$MD5", strings.Repeat("d", 32))

const urlPath = "/v1/binaries/my tool"

var published = map[string]string{
	"GNU":             "$BAD  my tool.exe\n$GOOD  my tool\n$BAD  not my tool\n",
	"binary mark":     "$GOOD *my tool",
	"dot":             "$GOOD  ./my tool\n",
	"tab":             "$GOOD\tmy tool\n",
	"directory":       "$BAD  my tool\n$GOOD\tbinaries/my tool\n$BAD  rpm/my tool\n",
	"BSD":             "MD5 (my tool) = $MD5\nSHA3-256 (my tool) = $BAD\nSHA256 (my tool) = $GOOD\nSHA512 (my tool) = $LONG\n",
	"openssl":         "SHA2-256(my tool)= $GOOD\n",
	"lone":            "$GOOD\n",
	"standard input":  "$GOOD  -\n",
	"Windows":         "\ufeff$UPPER  my tool\r\n$BAD  other\r\n",
	"repeated":        "# comment\n\n$GOOD  my tool\n$GOOD *./my tool\n",
	"escaped sibling": "\\$BAD  my\\ntool\n$GOOD  my tool\n",
}

func TestFilesAsPublishersWriteThem(t *testing.T) {
	for name, text := range published {
		found, err := Parse([]byte(digests.Replace(text))).Find(Names(urlPath))
		require.NoError(t, err, name)
		assert.EqualValues(t, digests.Replace("sha256:$GOOD"), found, name)
	}
}

func TestNoEntryOrTwoThatDisagreeIsAnError(t *testing.T) {
	for text, want := range map[string]string{
		"$GOOD  my tool.tar.gz\n$GOOD  tool\n": "no entry for my tool",
		"$GOOD  dist/my tool\n":                `if "dist/my tool" is meant`,
		"$GOOD\n$BAD  other\n":                 "no entry",
		"$GOOD  my tool\n$BAD  ./my tool\n":    "disagree",
		"$GOOD\n$BAD\n":                        "disagree",
		"$MD5  my tool\n":                      "no SHA-256 or SHA-512",
	} {
		_, err := Parse([]byte(digests.Replace(text))).Find(Names(urlPath))
		assert.ErrorContains(t, err, want, text)
	}
}

func FuzzParse(f *testing.F) {
	for _, text := range published {
		f.Add(digests.Replace(text), urlPath)
	}
	f.Fuzz(func(t *testing.T, text, path string) {
		if found, err := Parse([]byte(text)).Find(Names(path)); err == nil {
			_, hex, _ := strings.Cut(string(found), ":")
			require.Contains(t, []int{64, 128}, len(hex))
			require.Contains(t, strings.ToLower(text), hex)
		}
	})
}
