package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"bootagent/internal/cloud/absent"
	"bootagent/internal/host/atomicfile"
	"bootagent/internal/retry"
	"bootagent/internal/web"
)

func (r *Reader) readURL(ctx context.Context, u *url.URL, limit int) ([]byte, error) {
	response, err := r.get(ctx, u)
	if code := web.StatusCode(err); code == http.StatusNotFound || code == http.StatusGone {
		return nil, absent.Errorf("%s does not exist (HTTP %d)", web.SafeURL(u), code)
	}
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := web.Decoded(response)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", web.SafeURL(u), err)
	}
	return readAll(body, web.SafeURL(u), limit)
}

func (r *Reader) get(ctx context.Context, u *url.URL) (*http.Response, error) {
	if u.Scheme == "s3" || u.Scheme == "gs" {
		return r.cloud.GetObject(ctx, u, nil)
	}
	request := &http.Request{Method: http.MethodGet, URL: u, Header: http.Header{}}
	return web.Do(r.web.HTTP(), request.WithContext(ctx))
}

// readFileSource gives up on a pipe when ctx ends, and does not take one without a writer for an empty value.
func readFileSource(ctx context.Context, path string, limit int) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil || info.Mode().Type() != fs.ModeNamedPipe {
		return readFile(path, limit)
	}
	pipe, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer pipe.Close()
	defer context.AfterFunc(ctx, func() { _ = pipe.SetReadDeadline(time.Now()) })()
	content, err := readAll(pipe, path, limit)
	if err == nil && len(content) == 0 {
		return nil, retry.Transient(fmt.Errorf("%s is a pipe, and nothing writes to it", path))
	}
	return content, err
}

func readFile(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, absent.Errorf("%s: %w", path, fs.ErrNotExist)
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readAll(file, path, limit)
}

func deleteFile(path string) error {
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(path))
}

func readAll(reader io.Reader, what string, limit int) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(reader, int64(limit)+1))
	if _, namesFile := errors.AsType[*fs.PathError](err); namesFile {
		return nil, err
	} else if err != nil {
		return nil, fmt.Errorf("read %s: %w", what, err)
	}
	if len(content) > limit {
		return nil, tooLarge(what, limit)
	}
	return content, nil
}

func tooLarge(what string, limit int) error {
	return retry.Permanent(fmt.Errorf("%s is larger than the limit of %d MiB; fetch large content with downloads", what, limit>>20))
}
