package main

import (
	"archive/tar"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
)

// An origin serves files from the disk, with ranges and ETags.
type origin struct {
	dir      string
	requests atomic.Int64
}

func (l *lab) newOrigin() *origin { return &origin{dir: l.disk} }

func (o *origin) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	o.requests.Add(1)
	name := filepath.Base(r.URL.Path)
	w.Header().Set("ETag", `"`+name+`"`)
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeFile(w, r, filepath.Join(o.dir, name))
}

// An object is a file of the origin.
type object struct{ name, sha256 string }

func (o *origin) put(name string, content io.Reader) (object, error) {
	file, err := os.Create(filepath.Join(o.dir, name))
	if err != nil {
		return object{}, err
	}
	sum := sha256.New()
	_, err = io.Copy(io.MultiWriter(file, sum), content)
	return object{name, fmt.Sprintf("%x", sum.Sum(nil))}, errors.Join(err, file.Close())
}

// putArchive serves a tar.gz of so many files, each of which holds the noise of its memberName.
func (o *origin) putArchive(name string, files int, size int64) (object, error) {
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() {
		zip, _ := gzip.NewWriterLevel(writer, gzip.BestSpeed)
		archive := tar.NewWriter(zip)
		var err error
		for i := 0; i < files && err == nil; i++ {
			if err = archive.WriteHeader(&tar.Header{Name: memberName(i), Mode: 0o644, Size: size}); err == nil {
				_, err = io.Copy(archive, noise(memberName(i), size))
			}
		}
		writer.CloseWithError(errors.Join(err, archive.Close(), zip.Close()))
	}()
	return o.put(name, reader)
}

func memberName(i int) string { return fmt.Sprintf("lib/package-%04d/source/module-%06d.dat", i/50, i) }

// noise is bytes that do not compress, and are the same for the same seed.
func noise(seed string, size int64) io.Reader {
	return io.LimitReader(rand.NewChaCha8(sha256.Sum256([]byte(seed))), size)
}

func digestOf(content io.Reader) (string, error) {
	sum := sha256.New()
	_, err := io.Copy(sum, content)
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}

// checkIn fails unless dir holds a copy of the object.
func (o object) checkIn(dir string) error {
	file, err := os.Open(filepath.Join(dir, o.name))
	if err != nil {
		return err
	}
	defer file.Close()
	digest, err := digestOf(file)
	if err == nil && digest != o.sha256 {
		return fmt.Errorf("%s has the wrong content", file.Name())
	}
	return err
}

// members are the objects that putArchive packs.
func members(files int, size int64) []object {
	objects := make([]object, files)
	for i := range objects {
		objects[i].name = memberName(i)
		objects[i].sha256, _ = digestOf(noise(memberName(i), size)) // Reading noise cannot fail.
	}
	return objects
}

func checkAll(dir string, objects []object) error {
	for _, o := range objects {
		if err := o.checkIn(dir); err != nil {
			return err
		}
	}
	return nil
}

// sums lists objects as sha256sum does.
func sums(objects ...object) string {
	var list strings.Builder
	for _, o := range objects {
		fmt.Fprintf(&list, "%s  %s\n", o.sha256, o.name)
	}
	return list.String()
}

func downloadsConfig(url string, objects ...object) string {
	config := "downloads:\n"
	for _, o := range objects {
		config += fmt.Sprintf("  %[1]s: { url: %[2]s/%[1]s, sha256: %[3]s, path: $SITE/%[1]s }\n", o.name, url, o.sha256)
	}
	return config
}
