// Package examples has whole scenarios, each written as a test:
//
//   - start_test.go is the code of docs/getting-started.md.
//   - tcc_test.go transfers money between two banks by Try-Confirm-Cancel.
//   - choreography_test.go handles an order with events alone, and no saga.
//
// The folders quickstart, orderservice, shop, booking and dashboard are programs to run, and brokers relays an outbox to NATS and to RabbitMQ.
// The examples for each part of the API are in that part's godoc.
package examples
