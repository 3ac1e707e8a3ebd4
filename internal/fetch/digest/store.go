package digest

import (
	"encoding/base64"
	"net/http"
	"strings"
)

// FromStore returns the checksum that S3 or Cloud Storage sent with a whole object, if any.
func FromStore(header http.Header) Digest {
	// A composite checksum covers the checksums of an upload's parts, and not its bytes. Where only
	// a suffix of "-PARTS" says so, it does not decode.
	isWhole := header.Get("X-Amz-Checksum-Type") != "COMPOSITE"
	for _, algorithm := range []Algorithm{SHA256, SHA512, sha1Sum, crc64NVME, crc32C, crc32IEEE} {
		if found := algorithm.fromBase64(header.Get("X-Amz-Checksum-" + string(algorithm))); found != "" && isWhole {
			return found
		}
	}
	for field := range strings.SplitSeq(strings.Join(header.Values("X-Goog-Hash"), ","), ",") {
		if text, found := strings.CutPrefix(strings.TrimSpace(field), "crc32c="); found {
			return crc32C.fromBase64(text)
		}
	}
	// S3's ETag is the MD5 of an object that was uploaded in one part, unless KMS encrypts it.
	if strings.HasPrefix(header.Get("X-Amz-Server-Side-Encryption"), "aws:kms") {
		return ""
	}
	found, _ := md5Sum.Parse(strings.Trim(header.Get("ETag"), `"`))
	return found
}

func (a Algorithm) fromBase64(text string) Digest {
	sum, err := base64.StdEncoding.DecodeString(text)
	if err != nil || len(sum) == 0 || len(sum) != a.New().Size() {
		return ""
	}
	return a.of(sum)
}
