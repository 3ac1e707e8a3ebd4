package userdata

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
)

const (
	ec2Limit = 16 << 10
	gceLimit = 256 << 10
)

// Encoding says how a cloud-config is wrapped.
type Encoding struct{ Gzip, Base64 bool }

// Encode wraps a cloud-config. The result depends on nothing else, so it causes no change in a plan.
func (e Encoding) Encode(document []byte) []byte {
	if e.Gzip {
		var packed bytes.Buffer
		writer, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression) // The level is valid, and a buffer takes all.
		_, _ = writer.Write(document)
		_ = writer.Close()
		document = packed.Bytes()
	}
	if e.Base64 {
		document = base64.StdEncoding.AppendEncode(nil, document)
	}
	return document
}

// Size is what a cloud counts of the user data, and how much it takes.
type Size struct {
	Cloud        string
	Bytes, Limit int
}

// Sizes measures a cloud-config for aws or gcp, and for both with any other name.
func (e Encoding) Sizes(document []byte, cloud string) (sizes []Size) {
	if cloud != "gcp" {
		// EC2 counts what is inside the base64.
		sizes = append(sizes, Size{"EC2", len(Encoding{Gzip: e.Gzip}.Encode(document)), ec2Limit})
	}
	if cloud != "aws" {
		// GCE's metadata is text, so gzip needs base64 there.
		sizes = append(sizes, Size{"GCE", len(Encoding{Gzip: e.Gzip, Base64: e.Gzip || e.Base64}.Encode(document)), gceLimit})
	}
	return sizes
}

// Fits reports whether the cloud would take it.
func (s Size) Fits() bool { return s.Bytes <= s.Limit }

func (s Size) String() string {
	return fmt.Sprintf("%d of the %d bytes that %s takes (%d%%)", s.Bytes, s.Limit, s.Cloud, s.Bytes*100/s.Limit)
}
