// Package address turns a database's address, as any common tool writes it, into its driver's configuration.
//
// The package only tells the forms apart, and translates other clients' parameters. net/url and the drivers do the parsing.
// Three rules explain most of the code:
//
//   - An address must never come to mean another database, or two versions of a program would both hold a lock.
//     So whatever is ambiguous is refused.
//   - No error shows a password, even one that was so badly escaped that it looks like another part of the address.
//   - A request for TLS is never dropped. It is met, or else the address is refused.
//
// # Files
//
//	address.go     Parse, which decides what form an address has
//	sqlite.go      paths, file: URIs, and other tools' SQLite URLs
//	postgres.go    Postgres URLs, and libpq's key=value form
//	mysql.go       MySQL URLs, and the Go driver's DSNs
//	params.go      the parameters of a server's address
//	malformed.go   signs that an address has been split in the wrong places
//	tls_params.go  what each client's TLS parameters ask for
//	tls_config.go  a crypto/tls configuration that does what they ask
package address
