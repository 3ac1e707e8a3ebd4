package testhost

import (
	"errors"
	"fmt"
	"os"
	"testing"
)

// New boots a host that lasts as long as the test, and logs the end of its
// journal if the test fails. Without root it skips the test, or with CI=true fails it.
func New(t testing.TB, options Options) *Host {
	t.Helper()
	NeedRoot(t)
	h := &Host{t: t}
	t.Cleanup(func() {
		if err := h.close(); err != nil {
			t.Errorf("removing the test host: %v", err)
		}
	})
	t.Cleanup(func() {
		if t.Failed() && h.boots > 0 {
			t.Logf("the end of the host's journal:\n%s", h.journalTail())
		}
	})
	h.open(options)
	return h
}

// NeedRoot is New's check, for a test whose hosts come from With.
func NeedRoot(t testing.TB) {
	t.Helper()
	if err := needRoot(); err != nil {
		if os.Getenv("CI") == "true" {
			t.Fatal(err)
		}
		t.Skip(err)
	}
}

// With is New for a plain program: it boots a host, calls use and removes the
// host. A method that fails ends use, and With returns its error.
func With(options Options, use func(*Host)) (err error) {
	if err := needRoot(); err != nil {
		return err
	}
	h := &Host{t: unwinder{}}
	defer func() {
		closeErr := h.close()
		switch cause := recover().(type) {
		case nil:
			err = closeErr
		case failure:
			err = errors.Join(cause.error, closeErr)
		default:
			panic(cause)
		}
	}()
	h.open(options)
	use(h)
	return nil
}

type failure struct{ error }

type unwinder struct{}

func (unwinder) Helper() {}

func (unwinder) Fatalf(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }
