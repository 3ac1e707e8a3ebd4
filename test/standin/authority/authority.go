// Package authority is a private certificate authority for tests.
package authority

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// Authority signs servers' certificates.
type Authority struct {
	// PEM and DER are its own certificate.
	PEM string
	DER []byte

	own *tls.Certificate
}

// New returns an Authority with a fresh key.
func New(name string) *Authority {
	own := sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: own.Leaf.Raw})
	return &Authority{PEM: string(text), DER: own.Leaf.Raw, own: own}
}

// Issue returns a certificate for the names and 127.0.0.1, valid for a day from start.
func (a *Authority) Issue(start time.Time, names ...string) *tls.Certificate {
	return sign(&x509.Certificate{NotBefore: start, Subject: pkix.Name{CommonName: "server"}, DNSNames: names, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}, a.own)
}

// sign panics on an error, which only a broken source of randomness could cause.
func sign(template *x509.Certificate, issuer *tls.Certificate) *tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		panic(err)
	}
	template.NotAfter = template.NotBefore.Add(24 * time.Hour)
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	if err != nil {
		panic(err)
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		panic(err)
	}
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}
