package auth

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"time"
)

// ErrOtherSecret means that the other end uses TLS, but does not belong to this job.
var ErrOtherSecret = errors.New("it does not know the job's secret")

// A Key lets the ranks of a job use TLS 1.3 without distributing certificates. Every rank derives the same key pair
// from the job's secret, and trusts only that key.
type Key struct {
	public      ed25519.PublicKey
	certificate tls.Certificate
}

// NewKey derives the key of a secret.
func NewKey(secret []byte) *Key {
	seed, err := hkdf.Key(sha256.New, secret, nil, "sluice tls key", ed25519.SeedSize)
	if err != nil {
		panic(fmt.Sprintf("auth: derive a key: %v", err))
	}
	private := ed25519.NewKeyFromSeed(seed)
	public := private.Public().(ed25519.PublicKey)
	// Only the certificate's key is checked, and not its dates, so the hosts' clocks need not agree.
	template := &x509.Certificate{NotBefore: time.Unix(0, 0), NotAfter: time.Unix(0, 0)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		panic(fmt.Sprintf("auth: make a certificate: %v", err))
	}
	return &Key{public: public, certificate: tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}}
}

// Start returns a TLS connection over conn, without running its handshake. Both ends must give the same label. That
// stops an attacker without the key from splicing together two connections that were meant for other ranks.
func (k *Key) Start(conn net.Conn, label string, dialed bool) *tls.Conn {
	config := &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{k.certificate}, NextProtos: []string{label},
		SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
		// VerifyConnection replaces the usual check of a certificate chain.
		InsecureSkipVerify: true, ClientAuth: tls.RequireAnyClientCert,
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 || !k.public.Equal(state.PeerCertificates[0].PublicKey) || state.NegotiatedProtocol != label {
				return ErrOtherSecret
			}
			return nil
		},
	}
	if dialed {
		return tls.Client(conn, config)
	}
	return tls.Server(conn, config)
}
