package aws

import (
	"bytes"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"hash"
	"hash/crc32"
	"hash/crc64"
	"net/http"
	"strings"
	"time"
)

// An Object is what S3 holds under a key.
type Object struct {
	Body []byte
	// Algorithm is SHA256, SHA1, CRC32, CRC32C or CRC64NVME. Empty means that
	// the object was uploaded without a checksum.
	Algorithm string
	// Checksum replaces the true one: a wrong one, or a composite that ends in "-PARTS".
	Checksum string
}

type storedObject struct {
	Object
	etag string
}

// SetObject stores body with a CRC64NVME checksum, as S3 does by default.
func (a *API) SetObject(bucket, key string, body []byte) {
	a.StoreObject(bucket, key, Object{Body: body, Algorithm: "CRC64NVME"})
}

// StoreObject stores an object with a checksum of the caller's choice.
func (a *API) StoreObject(bucket, key string, object Object) {
	if object.Algorithm != "" && object.Checksum == "" {
		sum := map[string]hash.Hash{
			"SHA256":    sha256.New(),
			"SHA1":      sha1.New(),
			"CRC32":     crc32.NewIEEE(),
			"CRC32C":    crc32.New(crc32.MakeTable(crc32.Castagnoli)),
			"CRC64NVME": crc64.New(crc64.MakeTable(0x9a6c9329ac4bc9b5)),
		}[object.Algorithm]
		sum.Write(object.Body)
		object.Checksum = base64.StdEncoding.EncodeToString(sum.Sum(nil))
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.objects[bucket+"/"+key] = storedObject{object, fmt.Sprintf(`"%x"`, md5.Sum(object.Body))}
}

func (a *API) serveS3(w http.ResponseWriter, r *http.Request) {
	name := strings.TrimPrefix(r.URL.Path, "/")
	operation := map[string]string{http.MethodGet: "GetObject", http.MethodHead: "HeadObject"}[r.Method]
	a.mu.Lock()
	a.calls[operation]++
	object, found := a.objects[name]
	denied := a.denied[name] || a.denied[operation]
	a.mu.Unlock()

	var err *apiError
	switch match := r.Header.Get("If-Match"); {
	case operation == "":
		err = &apiError{http.StatusNotImplemented, "NotImplemented", "the stand-in only reads objects"}
	case denied:
		err = &apiError{http.StatusForbidden, "AccessDenied", "Access Denied"}
	case !found:
		err = &apiError{http.StatusNotFound, "NoSuchKey", "The specified key does not exist."}
	case match != "" && match != object.etag:
		err = &apiError{http.StatusPreconditionFailed, "PreconditionFailed", "If-Match did not hold"}
	case r.Header.Get("Range") != "" && len(object.Body) == 0:
		err = &apiError{http.StatusRequestedRangeNotSatisfiable, "InvalidRange", "The requested range is not satisfiable"}
	}
	if err != nil {
		err.writeXML(w, "%s")
		return
	}
	// S3 gives the checksum only when asked, and never for a range.
	if object.Algorithm != "" && r.Header.Get("X-Amz-Checksum-Mode") == "ENABLED" && r.Header.Get("Range") == "" {
		w.Header().Set("X-Amz-Checksum-"+object.Algorithm, object.Checksum)
		w.Header().Set("X-Amz-Checksum-Type", "FULL_OBJECT")
		if strings.Contains(object.Checksum, "-") {
			w.Header().Set("X-Amz-Checksum-Type", "COMPOSITE")
		}
	}
	w.Header().Set("ETag", object.etag)
	w.Header().Set("Content-Type", "binary/octet-stream")
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(object.Body))
}
