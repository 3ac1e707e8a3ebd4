package fault

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"time"
)

// A Fault answers a request in place of next, which it may call.
type Fault func(w http.ResponseWriter, r *http.Request, next http.Handler)

// Status answers with the code and with headers given as name, value, name, value.
func Status(code int, headers ...string) Fault {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		for pair := range slices.Chunk(headers, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		w.WriteHeader(code)
	}
}

// HTML answers 200 with a web page, as a captive portal or a proxy does.
func HTML() Fault {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		_, _ = io.WriteString(w, "<!DOCTYPE html>\n<html><body><h1>Please sign in</h1></body></html>\n")
	}
}

// Reset drops the connection before the service sees the request.
func Reset() Fault {
	return func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) }
}

// LoseAnswer lets the service act on the request, then drops the connection.
func LoseAnswer() Fault {
	return func(_ http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(httptest.NewRecorder(), r)
		panic(http.ErrAbortHandler)
	}
}

// Stall sends nothing, not even headers, until the client gives up.
func Stall() Fault {
	return func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { hangUp(r, nil) }
}

// StallAt sends the headers and n bytes, then nothing until the client gives up.
func StallAt(n int) Fault {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if body := sendHeaders(w, r, next); !sendUpTo(w, body, n) {
			hangUp(r, nil)
		}
	}
}

// CutAt sends the headers and n bytes, then drops the connection.
// An answer of n bytes or fewer arrives whole.
func CutAt(n int) Fault {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if body := sendHeaders(w, r, next); !sendUpTo(w, body, n) {
			panic(http.ErrAbortHandler)
		}
	}
}

func cutAtShare(share float64) Fault {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		body := sendHeaders(w, r, next)
		sendUpTo(w, body, int(share*float64(len(body))))
		panic(http.ErrAbortHandler)
	}
}

// Drip sends the answer n bytes at a time, with a pause before each piece.
func Drip(n int, pause time.Duration) Fault {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		for piece := range slices.Chunk(sendHeaders(w, r, next), n) {
			select {
			case <-time.After(pause):
				sendUpTo(w, piece, n)
			case <-r.Context().Done():
				return
			}
		}
	}
}

// Hold keeps the request waiting until release is closed, then answers it as usual.
func Hold(release <-chan struct{}) Fault {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		bufferBody(r)
		select {
		case <-release:
			next.ServeHTTP(w, r)
		case <-r.Context().Done():
		}
	}
}

// sendHeaders sends the headers of the true answer and returns its body.
func sendHeaders(w http.ResponseWriter, r *http.Request, next http.Handler) []byte {
	bufferBody(r)
	answer := httptest.NewRecorder()
	next.ServeHTTP(answer, r)
	maps.Copy(w.Header(), answer.Header())
	if answer.Body.Len() > 0 {
		w.Header().Set("Content-Length", strconv.Itoa(answer.Body.Len()))
	}
	w.WriteHeader(answer.Code)
	_ = http.NewResponseController(w).Flush()
	return answer.Body.Bytes()
}

func sendUpTo(w http.ResponseWriter, body []byte, n int) (whole bool) {
	_, _ = w.Write(body[:min(n, len(body))])
	_ = http.NewResponseController(w).Flush()
	return n >= len(body)
}

// hangUp drops the connection at the deadline, or when the client has left.
func hangUp(r *http.Request, deadline <-chan time.Time) {
	bufferBody(r)
	select {
	case <-deadline:
	case <-r.Context().Done():
	}
	panic(http.ErrAbortHandler)
}

// bufferBody reads the request to its end: only then does net/http notice a
// client that leaves.
func bufferBody(r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
}
