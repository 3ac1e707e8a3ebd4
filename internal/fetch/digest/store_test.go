package digest

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyAChecksumOfTheWholeObjectIsTaken(t *testing.T) {
	const etag = `"098f6bcd4621d373cade4e832627b4f6"`
	for name, c := range map[string]struct {
		header http.Header
		want   Digest
	}{
		"S3":            {http.Header{"X-Amz-Checksum-Crc32": {"2H9+DA=="}, "Etag": {etag}}, "crc32:d87f7e0c"},
		"S3, none":      {http.Header{"Etag": {etag}}, "md5:098f6bcd4621d373cade4e832627b4f6"},
		"S3, KMS":       {http.Header{"Etag": {etag}, "X-Amz-Server-Side-Encryption": {"aws:kms:dsse"}}, ""},
		"S3, multipart": {http.Header{"X-Amz-Checksum-Crc32": {"2H9+DA==-2"}, "Etag": {etag[:33] + `-2"`}}, ""},
		"S3, composite": {http.Header{"X-Amz-Checksum-Crc32": {"2H9+DA=="}, "X-Amz-Checksum-Type": {"COMPOSITE"}}, ""},
		"Cloud Storage": {http.Header{"X-Goog-Hash": {"md5=CY9rzUYh03PK3k6DJie09g==", "crc32c=hqBywA=="}}, "crc32c:86a072c0"},
	} {
		assert.Equal(t, c.want, FromStore(c.header), name)
	}
}
