<?xml version="1.0" encoding="UTF-8"?>
<!-- Resolves the jars of an Apache Kafka broker; launcher.py runs it. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>dialwatch</groupId>
  <artifactId>broker</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <!-- Later brokers can skip a transaction's markers after a crash: KAFKA-20734, see docs/operations.md. -->
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>4.2.1</version>
    </dependency>
    <!-- Must match Kafka's slf4j-api, or the broker logs nothing. -->
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
